"""Native code that all kernels share. It is generated on first use, and kept on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tegula import disk_cache
from tegula.backends.native.processor import host_processor
from tegula.backends.native.text import Module
from tegula.backends.native.toolchain import Library, compile_object


def load_support(generate: Callable[[], Module], exports: Iterable[str], variant: str = "") -> Library:
    """Load what `generate` builds, for good. `variant` names whatever it depends on besides tegula's source."""
    processor = host_processor()
    key = disk_cache.digest(disk_cache.compiler_digest(), generate.__name__, variant, processor.fingerprint)
    code = disk_cache.load(disk_cache.CODE, key)
    if code is None:
        code = compile_object(str(generate()), processor, level=0)
        disk_cache.store(disk_cache.CODE, key, code)
    return Library(code, exports).keep_for_ever()
