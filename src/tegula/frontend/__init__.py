"""Turns a kernel's Python source into tile IR. Internal.

One walk over the syntax tree evaluates what is known at compile time as Python, and builds ops for the rest. Calls are
inlined as they are met, and a branch that a constexpr rules out is never looked at.
"""

from tegula.frontend.kernel import build_kernel

__all__ = ["build_kernel"]
