"""Puts the shim, a folder that holds our `triton` package, on the import path, and takes it off for children."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping

SHIM_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shim")


def replace_triton() -> None:
    """Make `import triton` give tegula, in this process and its children. Call this before Triton is imported."""
    loaded = sys.modules.get("triton")
    if loaded is not None and not _is_shim(os.path.dirname(os.path.dirname(getattr(loaded, "__file__", None) or ""))):
        raise RuntimeError(
            f"Triton is already imported ({loaded!r}), so tegula cannot replace it\n"
            "hint: call tegula.replace_triton() before all other imports, or use `python -m tegula run`"
        )
    sys.path[:] = [SHIM_FOLDER, *(entry for entry in sys.path if not _is_shim(entry))]
    os.environ["PYTHONPATH"] = os.pathsep.join([SHIM_FOLDER, *_other_folders(os.environ)])
    importlib.invalidate_caches()


def environment_without_shim(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment for a child process in which `triton` is whatever is installed: pass it as `env=`."""
    cleaned = dict(os.environ if environment is None else environment)
    folders = _other_folders(cleaned)
    cleaned.pop("PYTHONPATH", None)
    return {**cleaned, "PYTHONPATH": os.pathsep.join(folders)} if folders else cleaned


def _other_folders(environment: Mapping[str, str]) -> list[str]:
    path = environment.get("PYTHONPATH")
    return [entry for entry in path.split(os.pathsep) if not _is_shim(entry)] if path else []


def _is_shim(folder: object) -> bool:
    return os.path.normpath(str(folder)).split(os.sep)[-3:] == ["tegula", "compat", "shim"]
