"""On an H100, `python -m tests.simulator.hardware.record` rewrites recorded.json: a digest of each case's output."""

import ctypes
import hashlib
import json
import pathlib

from tests.simulator.hardware import arithmetic, collective
from tests.simulator.harness import kernel

FAMILIES = {family.__name__: family for family in arithmetic.FAMILIES + collective.FAMILIES}
RECORD = pathlib.Path(__file__).with_name("recorded.json")


def digest(output):
    return hashlib.sha256(output).hexdigest()[:12]


class Gpu:
    """The driver, called directly so that no part of tegula stands between the PTX and the hardware."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))
        self.input, self.output = (self.make("cuMemAlloc_v2", ctypes.c_size_t(2**20)) for _ in range(2))

    def call(self, name, *arguments):
        if status := getattr(self.library, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")

    def make(self, name, *arguments):
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def run(self, case):
        ptx = kernel(case.body)
        if case.cluster > 1:
            ptx = ptx.replace("output) {", f"output) .reqnctapercluster {case.cluster} {{")
        function = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", ptx.encode()), b"kernel")
        result = ctypes.create_string_buffer(case.out)
        self.call("cuMemcpyHtoD_v2", self.input, case.data, ctypes.c_size_t(len(case.data)))
        self.call("cuMemcpyHtoD_v2", self.output, result, ctypes.c_size_t(case.out))
        params = (ctypes.c_void_p * 2)(ctypes.addressof(self.input), ctypes.addressof(self.output))
        self.call("cuLaunchKernel", function, case.blocks, 1, 1, case.threads, 1, 1, case.shared, None, params, None)
        self.call("cuMemcpyDtoH_v2", result, self.output, ctypes.c_size_t(case.out))
        return result.raw


if __name__ == "__main__":
    gpu = Gpu()
    digests = {name: {case.name: digest(gpu.run(case)) for case in family()} for name, family in FAMILIES.items()}
    RECORD.write_text(json.dumps(digests, indent=0) + "\n")
