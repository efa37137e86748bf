"""The points at which libraries extend Gluon."""

from tegula.language.compile_time import base_type, base_value, constexpr
from tegula.language.compile_time import unwrap as _unwrap_if_constexpr
from tegula.language.dtypes import block_type, distributed_type, dtype
from tegula.language.extensions import builtin
from tegula.language.gluon.shared import shared_memory_descriptor, shared_memory_descriptor_type
from tegula.language.tensors import tensor

__all__ = [
    "_unwrap_if_constexpr",
    "base_type",
    "base_value",
    "block_type",
    "builtin",
    "constexpr",
    "distributed_type",
    "dtype",
    "shared_memory_descriptor",
    "shared_memory_descriptor_type",
    "tensor",
]
