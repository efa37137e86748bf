"""Lets `warmup` return at once, and the back end run on an executor's threads."""

from __future__ import annotations

import contextvars
from concurrent.futures import Executor, Future
from typing import Any

from tegula.errors import LaunchError
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.jit import deferring

__all__ = ["AsyncCompileMode", "FutureKernel"]


class FutureKernel:
    """A kernel that is being compiled. It has the attributes of its `CompiledKernel`."""

    def __init__(self, kernel: CompiledKernel, future: Future[Any]) -> None:
        self.kernel, self.future = kernel, future

    def result(self, ignore_errors: bool = False) -> CompiledKernel | None:
        if ignore_errors and self.future.exception():
            return None
        self.future.result()
        return self.kernel

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result(), name)


class AsyncCompileMode:
    """Inside this block `warmup` returns a `FutureKernel`. Leaving it waits for them all."""

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._pending: dict[CompiledKernel, FutureKernel] = {}

    def __enter__(self) -> AsyncCompileMode:
        if deferring.get():
            raise LaunchError("another AsyncCompileMode is already active")
        self._token = deferring.set(self._submit)
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        deferring.reset(self._token)
        for kernel in self._pending.values():
            if failure:
                kernel.future.cancel()
            else:
                kernel.result(self.ignore_errors)

    def _submit(self, kernel: CompiledKernel) -> FutureKernel:
        if kernel not in self._pending:
            future = self.executor.submit(contextvars.copy_context().run, lambda: kernel.artifact)
            self._pending[kernel] = FutureKernel(kernel, future)
        return self._pending[kernel]
