"""What targets that run on the host share: generating code with LLVM, loading it, and running grids on threads."""

from tegula.backends.native.executable import ENTRY, PROGRAM_PARAMETERS, NativeExecutable, package
from tegula.backends.native.processor import Processor, current_processor, host_processor, named_processor
from tegula.backends.native.reports import FailureSite, PrintSite, Site, meet_grid, pause, report
from tegula.backends.native.toolchain import compile_assembly

__all__ = [
    "ENTRY",
    "PROGRAM_PARAMETERS",
    "FailureSite",
    "NativeExecutable",
    "PrintSite",
    "Processor",
    "Site",
    "compile_assembly",
    "current_processor",
    "host_processor",
    "meet_grid",
    "named_processor",
    "package",
    "pause",
    "report",
]
