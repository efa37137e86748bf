"""Calls to foreign routines, which tegula does not support."""

from tegula.language.tle.unsupported import FOREIGN_CODE, refusing

__all__ = ["call", "call_smem"]

call, call_smem = refusing("call", FOREIGN_CODE), refusing("call_smem", FOREIGN_CODE)
