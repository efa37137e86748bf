"""Everything that exists only so that `import triton` works. `import_flag_gems_for_cpu` is its one public name."""

from tegula.compat.flag_gems import import_flag_gems_for_cpu

__all__ = ["import_flag_gems_for_cpu"]
