"""The vector multiply-add instructions, and which is best for a product.

An instruction works on *words*: lanes as wide as a sum's. A word of an operand holds `group` elements that follow one
another along the depth, such as two bf16 or four i8.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tegula.backends.cpu.dot.product import Product
from tegula.backends.native.half import widen_to_float
from tegula.backends.native.processor import Processor
from tegula.backends.native.text import Function, Operand, lanes_of, vector, with_element
from tegula.ir.types import DType, bf16, f16, f32, f64, i8, i16, i32

MultiplyAdd = Callable[[Function, Operand, Operand, Operand], Operand]  # Of sums, left words and right words.


@dataclass(frozen=True)
class Format:
    """How operands must be laid before an instruction."""

    element: DType
    sum: DType

    @property
    def group(self) -> int:
        return self.sum.size // self.element.size

    @property
    def word(self) -> str:
        """The LLVM type in which words are moved. Floats move fastest: x86 broadcasts them straight from memory."""
        return "double" if self.sum is f64 else "float"

    def takes_unchanged(self, dtype: DType) -> bool:
        return dtype is self.element or (dtype.is_integer and dtype.bits == self.element.bits)


@dataclass(frozen=True)
class Instruction:
    format: Format
    multiply_add: MultiplyAdd
    spare_registers: int = 0  # What it needs besides its operands.
    any_width: bool = False  # Whether it also works on less than a whole register.
    unsigned_left: bool = False  # It reads the left bytes as unsigned, so they are given with 128 added.


BF16_PAIRS, BYTE_QUADS, SHORT_PAIRS = Format(bf16, f32), Format(i8, i32), Format(i16, i32)


def storage_type(dtype: DType) -> str:
    return "float" if dtype is f32 else "double" if dtype is f64 else f"i{dtype.bits}"


def convert(f: Function, processor: Processor, stored: Operand, source: DType, target: DType) -> Operand:
    """Widen a vector exactly, from and to its storage types."""

    def like(element: str) -> str:
        return with_element(stored.type, element)

    if source is target:
        return stored
    if source.is_integer:
        return f.cast("sext" if source.is_signed else "zext", stored, like(storage_type(target)))
    if source is f32:
        floats = stored
    elif source is bf16:
        floats = f.cast("bitcast", f.binary("shl", f.cast("zext", stored, like("i32")), 16), like("float"))
    elif source is f16 and (processor.has("f16c") or processor.architecture == "aarch64"):
        floats = f.cast("fpext", f.cast("bitcast", stored, like("half")), like("float"))
    else:
        floats = widen_to_float(f, stored, source)
    if target is bf16:  # It holds every 8-bit float.
        return f.cast("trunc", f.binary("lshr", f.cast("bitcast", floats, like("i32")), 16), like("i16"))
    return f.cast("fpext", floats, like(storage_type(target)))


def _split(f: Function, words: Operand, element: str, group: int) -> Operand:
    return f.cast("bitcast", words, vector(element, lanes_of(words.type) * group))


def _floats(f: Function, sums: Operand, left: Operand, right: Operand) -> Operand:
    return f.intrinsic("fmuladd", left, right, sums)


def _integers(f: Function, sums: Operand, left: Operand, right: Operand) -> Operand:
    return f.add(sums, f.multiply(_split(f, left, "i32", 1), _split(f, right, "i32", 1)))


def _short_pairs(f: Function, sums: Operand, left: Operand, right: Operand) -> Operand:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes_of(sums.type)]
    return f.add(sums, f.call(sums.type, f"llvm.x86.{name}", _split(f, left, "i16", 2), _split(f, right, "i16", 2)))


def _dot_product(name: str, element: str, group: int) -> MultiplyAdd:
    def multiply_add(f: Function, sums: Operand, left: Operand, right: Operand) -> Operand:
        return f.call(sums.type, name, sums, _split(f, left, element, group), _split(f, right, element, group))

    return multiply_add


def fits_bf16(product: Product) -> bool:
    return all(
        side.dtype.is_float and (side.dtype is bf16 or side.dtype.bits == 8) for side in (product.left, product.right)
    )


def _has_quick_bf16_pairs(processor: Processor) -> bool:
    """From Sapphire Rapids on, Intel's cores run `vdpbf16ps` slower than two FMAs. Only AMD's have SSE4a."""
    is_recent_intel = (processor.has("amx-bf16") or processor.has("avx512fp16")) and not processor.has("sse4a")
    return processor.has_avx512 and processor.has("avx512bf16") and not is_recent_intel


def _candidates(processor: Processor, product: Product) -> Iterator[Instruction]:
    """The instructions that compute the product, fastest first."""
    left, right, bits = product.left.dtype, product.right.dtype, 8 * processor.vector_bytes
    if left.is_float:
        if product.accumulator is not f64 and fits_bf16(product) and _has_quick_bf16_pairs(processor):
            yield Instruction(BF16_PAIRS, _dot_product("llvm.x86.avx512bf16.dpbf16ps.512", "bfloat", 2))
        dtype = f64 if product.accumulator is f64 else f32
        yield Instruction(Format(dtype, dtype), _floats, spare_registers=not processor.has_fma, any_width=True)
        return
    if left is right is i8 and processor.has("avx512vnni" if processor.has_avx512 else "avxvnni"):
        yield Instruction(BYTE_QUADS, _dot_product(f"llvm.x86.avx512.vpdpbusd.{bits}", "i8", 4), unsigned_left=True)
    if left is right and left.bits == 8 and processor.has("dotprod"):
        name = f"llvm.aarch64.neon.{'sdot' if left.is_signed else 'udot'}.v4i32.v16i8"
        yield Instruction(BYTE_QUADS, _dot_product(name, "i8", 4))
    if left.bits == 8 and processor.architecture == "x86_64":
        yield Instruction(SHORT_PAIRS, _short_pairs, spare_registers=1)
    yield Instruction(Format(i32, i32), _integers, spare_registers=1, any_width=True)


def choose_instruction(processor: Processor, product: Product) -> Instruction:
    return next(
        candidate
        for candidate in _candidates(processor, product)
        if product.depth >= candidate.format.group
        and (candidate.any_width or product.columns * candidate.format.sum.size >= processor.vector_bytes)
    )
