"""Says of each load and store whether it is contiguous, strided or gathered, and why."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tegula import ir
from tegula.passes.access import AccessAnalysis, Index, Leaf, Term
from tegula.passes.access_loops import carry_scalar_offsets
from tegula.passes.alignment import VECTOR_BYTES, Alignments
from tegula.passes.cleanup import CLEANUP_PASSES
from tegula.passes.pipeline import run_passes
from tegula.tools.explain.listings import Place, places_of, quote

_THROUGH_POINTERS = (ir.Load, ir.Store, ir.Atomic, ir.AtomicCas, ir.AsyncCopy)
_THROUGH_DESCRIPTORS = (ir.DescriptorLoad, ir.DescriptorStore, ir.BulkLoad, ir.BulkStore)


class Finding(NamedTuple):
    """One row of a table on the page."""

    places: tuple[Place, ...]
    subject: str
    verdict: str
    reason: str


def describe_type(value: ir.Value) -> str:
    return f"{getattr(value.element, 'pointee', value.element)}{list(value.shape) or ''}"


def classify_accesses(kernel: ir.Kernel, on_gpu: bool) -> Iterator[Finding]:
    """`kernel` is fresh from the front end, and is changed."""
    run_passes(kernel, CLEANUP_PASSES)
    alignments = Alignments(kernel) if on_gpu else None
    pointers = {op: op.pointer for op in kernel.walk() if isinstance(op, _THROUGH_POINTERS)}
    widths = {op: _describe_widths(op, pointer, alignments) for op, pointer in pointers.items() if alignments}
    carry_scalar_offsets(kernel)
    judge = _Judge(kernel)
    for op in kernel.walk():
        action = op.mnemonic.replace("_", " ")
        if isinstance(op, _THROUGH_DESCRIPTORS):
            reason = "a descriptor's last axis has stride 1"
            yield Finding(places_of(op.location), f"{action} {describe_type(op.descriptor)}", "contiguous", reason)
        elif isinstance(op, _THROUGH_POINTERS):
            verdict, reason = judge.classify(op.pointer)
            reason += widths.get(op, "") if verdict == "contiguous" else ""
            yield Finding(places_of(op.location), f"{action} {describe_type(op.pointer)}", verdict, reason)


def _describe_widths(op: ir.Op, pointer: ir.Value, alignments: Alignments) -> str:
    axes, size = range(len(pointer.shape)), pointer.type.pointee.size
    masked, unmasked = (
        size * max((alignments.vector_length(pointer, mask, axis) for axis in axes), default=1)
        for mask in (getattr(op, "mask", None), None)
    )
    text = f"; a thread can move {masked} bytes at once"
    if masked < unmasked:
        return f"{text}, since the mask's bound is not known to be a multiple of 16"
    is_short = size * max(pointer.shape, default=1) <= masked
    return text if masked == VECTOR_BYTES or is_short else f"{text}, since a row is not known to start on 16 bytes"


class _Judge:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.analysis = AccessAnalysis(kernel.body)
        self.names = {value: parameter.name for value, parameter in zip(kernel.body.arguments, kernel.parameters)}

    def classify(self, pointer: ir.Value) -> tuple[str, str]:
        axes = [axis for axis, side in enumerate(pointer.shape) if side > 1]
        base, offset = self.analysis.address(pointer)
        if not axes:
            return "scalar", "one element"
        if base.varying:
            return "gathered", f"the pointers come lane by lane from {self._name(base.value)}"
        unwrapped = self.analysis.unwrapped(offset)
        strides = {axis: unwrapped.stride(axis) for axis in axes}
        reason = "; ".join(self._describe_axis(axis, offset, stride) for axis, stride in reversed(strides.items()))
        if any(stride is not None and stride.constant == 1 for stride in strides.values()):
            return "contiguous", reason
        return "gathered" if None in strides.values() else "strided", reason

    def _describe_axis(self, axis: int, offset: Index, stride: Index | None) -> str:
        leaves = [atom for term in offset.along(axis).terms for atom in term.atoms if isinstance(atom, Leaf)]
        sources = " and ".join(dict.fromkeys(self._name(leaf.value) for leaf in leaves if leaf.varying))
        if stride is None:
            return f"axis {axis} follows {sources or 'a product of indices'}"
        step = " + ".join(map(self._spell, stride.terms)) or "0"
        return f"axis {axis} steps by {step}" + (f" until {sources} wraps" if sources else "")

    def _spell(self, term: Term) -> str:
        names = [self._name(atom.value) for atom in term.atoms if isinstance(atom, Leaf)]
        return " * ".join([str(term.factor)] * (term.factor != 1 or not names) + names)

    def _name(self, value: ir.Value) -> str:
        while isinstance(value.producer, ir.Cast):
            value = value.producer.source
        if value.producer is None:
            return f"`{self.names[value]}`" if value in self.names else "a value that a loop carries"
        text = quote(value.producer.location)
        return f"`{text}`" if text else f"a {getattr(value.producer, 'kind', value.producer.mnemonic)}"
