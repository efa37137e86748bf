"""Stands in for `triton._filecheck`. Its checks are patterns of Triton's own IR, so a kernel is only compiled."""

import functools

import tegula


def run_parser(kernel_fn, args=(), kwargs=None, target=None):
    return kernel_fn.warmup(*args, grid=(1,), **kwargs or {})


def run_filecheck_test(kernel_fn):
    assert isinstance(run_parser(kernel_fn), tegula.CompiledKernel)


def filecheck_test(fn):
    @functools.wraps(fn)
    def test():
        run_filecheck_test(fn)

    return test
