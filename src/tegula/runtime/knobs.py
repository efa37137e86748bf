"""Triton's switches that a program sets in code. Those that steer only Triton's own tool chain are inert here."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from tegula import settings

__all__ = ["HookChain", "amd", "autotuning", "build", "cache", "compilation", "language", "nvidia", "runtime"]

propagate_env = True
"""Whether assigning a knob sets its variable too, for child processes."""

changes = {"latest": object()}
"""Gets a new value whenever a knob or a hook changes, which tells kernels to choose their code afresh."""


class _Watched:
    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        changes["latest"] = object()

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)
        changes["latest"] = object()


class HookChain(_Watched):
    """Functions that are called in turn. An empty chain is false."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: tuple[Callable[..., object], ...] = ()
        self.reversed = reversed

    def __bool__(self) -> bool:
        return bool(self.calls)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for call in self.calls[:: -1 if self.reversed else 1]:
            call(*args, **kwargs)

    def add(self, func: Callable[..., object]) -> None:
        if func not in self.calls:
            self.calls += (func,)

    def remove(self, func: Callable[..., object]) -> None:
        self.calls = tuple(call for call in self.calls if call != func)


class _Setting:
    """A knob that follows a setting until it is assigned. `key` is its variable among Triton's."""

    def __init__(self, key: str, read: Callable[[], Any]) -> None:
        self.key, self.read = key, read

    def __get__(self, group: object, kind: type) -> Any:
        return self.read()


def _put_variable(key: str, value: object) -> None:
    if value is None:
        os.environ.pop(key, None)
    else:
        os.environ[key] = str(int(value) if isinstance(value, bool) else value)


class base_knobs(_Watched):
    """A group of knobs. The class holds the defaults, and the instance what was assigned."""

    @property
    def knob_descriptors(self) -> dict[str, _Setting]:
        return {name: knob for name, knob in vars(type(self)).items() if isinstance(knob, _Setting)}

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if propagate_env and name in self.knob_descriptors:
            _put_variable(self.knob_descriptors[name].key, value)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Undo, on leaving, what was assigned inside."""
        saved = dict(vars(self))
        variables = {knob.key: os.environ.get(knob.key) for knob in self.knob_descriptors.values()}
        try:
            yield
        finally:
            vars(self.reset()).update(saved)
            for key, value in variables.items():
                _put_variable(key, value)

    def reset(self) -> base_knobs:
        vars(self).clear()
        changes["latest"] = object()
        return self

    def copy(self) -> base_knobs:
        twin = type(self)()
        vars(twin).update(vars(self))
        return twin


class runtime_knobs(base_knobs):
    interpret: Any = _Setting("TRITON_INTERPRET", lambda: settings.target() == "interpreter")
    debug: Any = _Setting("TRITON_DEBUG", settings.debug)
    override_arch = None
    launch_enter_hook: Any = HookChain()
    launch_exit_hook: Any = HookChain(reversed=True)
    kernel_load_start_hook: Any = HookChain()
    kernel_load_end_hook: Any = HookChain(reversed=True)
    jit_cache_hook: Any = None
    jit_post_compile_hook: Any = None
    add_stages_inspection_hook = None


class compilation_knobs(base_knobs):
    always_compile = False
    override = dump_ir = dump_ir_extract_di_local_variables = store_binary_only = use_ir_loc = False
    enable_asan = disable_line_info = front_end_debugging = allow_non_constexpr_globals = False
    instrumentation_mode = ""
    listener = None


class autotuning_knobs(base_knobs):
    print: Any = _Setting("TRITON_PRINT_AUTOTUNING", settings.print_autotuning)
    cache = True


class language_knobs(base_knobs):
    fp32_default: Any = _Setting("TRITON_F32_DEFAULT", settings.dot_precision)
    default_fp_fusion: Any = _Setting("TRITON_DEFAULT_FP_FUSION", settings.fp_fusion)


class cache_knobs(base_knobs):
    dir: Any = _Setting("TRITON_CACHE_DIR", settings.clients_cache_dir)
    manager_class = remote_manager_class = None


class nvidia_knobs(base_knobs):
    dump_nvptx = disable_ptxas_opt = dump_ptxas_log = False
    ptxas_options = mock_ptx_version = libdevice_path = libcuda_path = None

    @property
    def ptxas(self) -> SimpleNamespace:
        from tegula.backends.cuda.host import assembler

        return SimpleNamespace(path=assembler.find_ptxas(), version=assembler.version())


runtime = runtime_knobs()
compilation = compilation_knobs()
autotuning = autotuning_knobs()
language = language_knobs()
cache = cache_knobs()
nvidia = nvidia_knobs()
amd = base_knobs()
build = base_knobs()
