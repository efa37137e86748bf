"""Every environment variable that tegula reads. Each is read when it is needed, so a program may set it at any time."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tegula.errors import TritonError

TRITON_VERSION = "3.6.0"

# `os.environ` takes half a microsecond to say that a name is missing; the dictionary behind it is twenty times faster.
RAW_ENVIRONMENT: Mapping[Any, Any] = getattr(os.environ, "_data", os.environ)
_raw_key = functools.cache(os.fsencode if os.supports_bytes_environ else str)
_LAUNCH_NAMES = "TEGULA_TARGET TRITON_INTERPRET FLAGTREE_BACKEND TEGULA_CHECK TEGULA_CPU TEGULA_DMA TRITON_DEBUG"
LAUNCH_VARIABLES = tuple(map(_raw_key, _LAUNCH_NAMES.split()))
"""The keys in `RAW_ENVIRONMENT` of the settings that choose which code a launch runs."""


class SettingError(TritonError, ValueError):
    """A setting has a value that means nothing."""


def _text(name: str) -> str | None:
    return os.environ[name].strip() or None if _raw_key(name) in RAW_ENVIRONMENT else None


def _flag(name: str, default: bool = False) -> bool:
    text = (_text(name) or "").lower()
    if text and text not in ("0", "false", "off", "no", "n", "1", "true", "on", "yes", "y"):
        raise SettingError(f"{name} must be 0 or 1, but is {text!r}")
    return default if not text else text in ("1", "true", "on", "yes", "y")


def _number(name: str, least: int) -> int | None:
    text = _text(name)
    if text is not None and not (text.isdecimal() and int(text) >= least):
        raise SettingError(f"{name} must be a whole number of at least {least}, but is {text!r}")
    return None if text is None else int(text)


def _names(name: str) -> tuple[str, ...]:
    return tuple((_text(name) or "").replace(",", " ").split())


def target() -> str | None:
    """Where kernels on host memory run."""
    profile = None if vendor() in ("", "nvidia") else vendor()
    return _text("TEGULA_TARGET") or ("interpreter" if _flag("TRITON_INTERPRET") else profile)


def vendor() -> str:
    """FlagTree's name for the vendor whose profile applies."""
    return _text("FLAGTREE_BACKEND") or ""


def dma(chosen: str | None = None) -> str:
    """Which copies use the scratchpad target's DMA engine, unless the caller has `chosen`."""
    text = chosen or _text("TEGULA_DMA") or "hinted"
    if text not in ("hinted", "all"):
        raise SettingError(f"{'dma' if chosen else 'TEGULA_DMA'} must be 'hinted' or 'all', but is {text!r}")
    return text


def cpu() -> str | None:
    """The processor to compile for, in place of the host's."""
    return _text("TEGULA_CPU")


def num_threads() -> int | None:
    return _number("TEGULA_NUM_THREADS", 1)


def check() -> bool:
    """Whether kernels test each access against the launch's arrays."""
    return _flag("TEGULA_CHECK")


def debug() -> bool:
    """Whether every kernel keeps its `device_assert`s."""
    return _flag("TRITON_DEBUG")


def dot_precision() -> str | None:
    """The `input_precision` of a float32 `dot` that names none."""
    return _text("TRITON_F32_DEFAULT")


def fp_fusion() -> bool:
    """`enable_fp_fusion` for a launch that does not say."""
    return _flag("TRITON_DEFAULT_FP_FUSION", default=True)


def clients_cache_dir() -> str:
    """Where libraries that use Triton's cache managers keep their own files."""
    return _text("TRITON_CACHE_DIR") or str((cache_dir() or Path(".tegula")) / "clients")


def cache_dir() -> Path | None:
    """The cache's folder, or `None` for a user who has no home."""
    if chosen := _text("TEGULA_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = _text("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "tegula") if os.path.isabs(base) else None


def cache_limit() -> int:
    """The most bytes of compiled code to keep on disk."""
    megabytes = _number("TEGULA_CACHE_LIMIT_MB", 0)
    return (1024 if megabytes is None else megabytes) << 20


def core_count() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compile_jobs() -> int:
    """How many processes may compile a tuner's candidates."""
    return _number("TEGULA_COMPILE_JOBS", 1) or min(core_count(), 16)


def print_autotuning() -> bool:
    return _flag("TRITON_PRINT_AUTOTUNING")


def dump() -> tuple[str, ...]:
    """What to show of each compilation: `passes`, `times`, and the names of passes and of stages such as `ptx`."""
    return tuple("passes" if name == "1" else name for name in _names("TEGULA_DUMP") if name != "0")


def verify() -> bool:
    """Whether to verify the IR after every pass."""
    return _flag("TEGULA_VERIFY")


def simulator_skip() -> tuple[str, ...]:
    """The simulator's checks to leave out."""
    return _names("TEGULA_SIMULATOR_SKIP")


def ptxas() -> str | None:
    """The path of NVIDIA's assembler, or `driver` to leave assembling to the driver."""
    return _text("TEGULA_PTXAS")


def cuda_home() -> Path:
    return Path(_text("CUDA_HOME") or _text("CUDA_PATH") or "/usr/local/cuda")


def triton_version() -> str:
    """What `triton.__version__` says."""
    return _text("TEGULA_TRITON_VERSION") or TRITON_VERSION
