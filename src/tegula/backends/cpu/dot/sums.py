"""Reads and writes the accumulator."""

from __future__ import annotations

from tegula.backends.cpu.dot.instructions import convert, storage_type
from tegula.backends.cpu.dot.product import Call, Product
from tegula.backends.native.processor import Processor
from tegula.backends.native.text import Function, Operand, lanes_of, vector, with_element
from tegula.ir.types import DType, f16, f32


def sum_dtype(product: Product) -> DType:
    """The type in which products are added up. An f16 accumulator is rounded once, at the end."""
    return f32 if product.accumulator is f16 else product.accumulator


class SumRow:
    """Part of one row of the accumulator, from `column` on."""

    def __init__(
        self, f: Function, processor: Processor, product: Product, call: Call, row: Operand, column: Operand
    ) -> None:
        self._f, self._processor, self._product, self._call = f, processor, product, call
        self._storage = storage_type(product.accumulator)
        self._row, self._start = row, f.add(f.multiply(row, product.columns), column)

    def _address(self, base: Operand, column: int) -> Operand:
        return self._f.offset(self._f.offset(base, self._start, self._storage), column, self._storage)

    def _read(self, address: Operand, lanes: int) -> Operand:
        stored = self._f.load(vector(self._storage, lanes), address)
        return convert(self._f, self._processor, stored, self._product.accumulator, sum_dtype(self._product))

    def finish(self, column: int, sums: Operand) -> None:
        """Store `sums` plus the initial values."""
        f, call, lanes = self._f, self._call, lanes_of(sums.type)
        is_float = self._product.accumulator.is_float
        if call.initial:
            initial = self._read(self._address(call.initial, column), lanes)
            if call.row_scale:
                scale = f.shuffle(self._read(f.offset(call.row_scale, self._row, self._storage), 1), None, [0] * lanes)
                initial = f.binary("fmul" if is_float else "mul", initial, scale)
                if self._product.accumulator is f16:
                    initial = f.cast("fpext", f.cast("fptrunc", initial, with_element(sums.type, "half")), sums.type)
            sums = f.binary("fadd" if is_float else "add", sums, initial)
        if self._product.accumulator is f16:
            sums = f.cast("fptrunc", sums, with_element(sums.type, "half"))
        f.store(sums, self._address(call.result, column))
