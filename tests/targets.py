"""Lets one test, written on NumPy arrays, run on every target."""

import copy
import ctypes
import functools
import mmap
import os
import shutil
from dataclasses import dataclass

import numpy as np


@functools.cache
def has_gpu():
    if shutil.which("nvidia-smi") is None:  # Spares most machines the import.
        return False
    import torch

    return torch.cuda.is_available()


@dataclass(frozen=True)
class Target:
    name: str

    @property
    def device(self):
        """Where its PyTorch tensors live."""
        return "cuda" if self.name == "cuda" else "cpu"

    @property
    def has_threads(self):
        """Whether a program's lanes are GPU threads, which read `f32` as tf32 in a `dot` and need barriers."""
        return self.name in ("cuda", "simulator")

    def launch(self, launcher, *arguments, **keywords):
        """Call `launcher`, such as `kernel[grid]`. For a GPU, NumPy arrays travel there and back, aliasing kept."""
        if self.name != "cuda":
            return launcher(*arguments, **keywords)
        mirror = _DeviceMirror()
        compiled = launcher(*map(mirror.send, arguments), **{key: mirror.send(item) for key, item in keywords.items()})
        mirror.fetch()
        return compiled


class _DeviceMirror:
    def __init__(self):
        self.copies = {}

    def send(self, item):
        if isinstance(item, np.ndarray):
            return self._send_array(item)
        if isinstance(item, tuple):
            return getattr(type(item), "_make", tuple)(map(self.send, item))
        if hasattr(item, "block_shape") and hasattr(item, "base"):
            item = copy.copy(item)
            item.base = self.send(item.base)
        return item

    def _send_array(self, array):
        """The kernel needs only an address and a type, so a view becomes the rest of its whole allocation."""
        import torch

        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if id(whole) not in self.copies:
            host = whole.ravel("K").view(np.uint8)
            self.copies[id(whole)] = host, torch.from_numpy(host.copy()).cuda()
        _, device = self.copies[id(whole)]
        rest = device[array.ctypes.data - whole.ctypes.data :]
        return rest[: len(rest) - len(rest) % array.itemsize].view(getattr(torch, array.dtype.name))

    def fetch(self):
        for host, device in self.copies.values():
            if host.flags.writeable:
                host[:] = device.cpu().numpy()


def guarded(array, side):
    """A copy whose `"start"` or `"end"` touches a page that faults, on systems that allow it."""
    if os.name != "posix":
        return array.copy()
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    pages = mmap.mmap(-1, room + 2 * page)
    first = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for address in first, first + page + room:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(page), 0) == 0
    offset = page if side == "start" else page + room - array.nbytes
    view = np.frombuffer(pages, np.uint8, array.nbytes, offset).view(array.dtype).reshape(array.shape)
    view[...] = array
    return view
