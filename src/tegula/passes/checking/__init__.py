"""`TEGULA_CHECK`: makes a kernel test its own accesses, on any target.

The kernel gains two parameters for each array, its first address and the one after its last, and then a pointer to a
*report*. An access with a live lane outside its array, or with an offset that wrapped, does not happen; the first such
is written to the report, and the kernel goes on.
"""

from tegula.passes.checking.guards import REPORT_WORDS, Fault, Site, add_checks, read_report

__all__ = ["REPORT_WORDS", "Fault", "Site", "add_checks", "read_report"]
