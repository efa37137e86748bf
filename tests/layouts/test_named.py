"""The named layouts. `recorded.jsonl` holds the bases that Triton 3.6 gives for each layout and shape."""

import dataclasses
import json
import pickle
from pathlib import Path

import pytest

from tegula import layouts
from tegula.layouts import (
    BlockedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    LayoutError,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SliceLayout,
    SwizzledSharedLayout,
)

RECORDS = [json.loads(line) for line in Path(__file__).with_name("recorded.jsonl").read_text().splitlines()]
ROWS = BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])


def build(text):
    return eval(text, vars(layouts).copy())


def test_bases_match_the_records():
    assert len(RECORDS) == 212
    for record in RECORDS:
        linear = build(record["layout"]).linear(record["shape"])
        for name in record.keys() - {"layout", "shape"}:
            assert [list(basis) for basis in getattr(linear, name)] == record[name], (record["layout"], name)


def test_mangling_and_printing_tell_layouts_apart():
    distinct = {build(record["layout"]) for record in RECORDS}
    assert len({layout.mangle() for layout in distinct}) == len(distinct)
    for layout in distinct:
        assert layout.mangle().isidentifier()
        assert build(str(layout)) == layout == pickle.loads(pickle.dumps(layout))


def test_fields_are_frozen_but_compare_as_lists():
    assert ROWS.order == [1, 0]
    assert [2] + ROWS.order == [2, 1, 0]  # noqa: RUF005
    with pytest.raises(dataclasses.FrozenInstanceError):
        ROWS.order = [0, 1]


def test_both_spellings_of_a_cluster_agree():
    newer = BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], [[0, 1], [1, 0], [0, 0]])
    assert newer == BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], [4, 2], [2, 2], [1, 0])
    assert newer == BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], ctas_per_cga=[4, 2], cta_split_num=[2, 2])
    assert (newer.ctas_per_cga, newer.cta_split_num, newer.cta_order) == ([4, 2], [2, 2], [1, 0])
    assert (ROWS.ctas_per_cga, ROWS.cta_split_num, ROWS.cta_order) == ([1, 1], [1, 1], [1, 0])
    assert newer.linear([64, 64]).block == ((0, 32), (32, 0), (0, 0))


def test_padding_sums_over_the_pairs():
    older = PaddedSharedLayout([[4, 1], [8, 2]], [1, 0]).linear([4, 4])
    assert older == PaddedSharedLayout.with_identity_for([[4, 1], [8, 2]], [4, 4], [1, 0]).linear([4, 4])
    assert [older.padded(older.offset_of((row, 0))) for row in range(4)] == [0, 5, 12, 17]


@pytest.mark.parametrize(
    "shape, bits, width", [([64, 64], 16, 128), ([64, 32], 16, 64), ([64, 32], 8, 32), ([4, 64], 16, 0), ([256], 32, 0)]
)
def test_default_swizzle_is_the_widest_that_fits(shape, bits, width):
    assert NVMMASharedLayout.get_default_for(shape, bits).swizzle_byte_width == width


def test_counting_bases():
    bases = [[0, 1], [0, 0], [1, 0], [0, 2]]
    assert layouts.bases_per_dim(bases, 2) == [2, 4]
    assert layouts.bases_per_dim(bases, 2, skip_broadcast=False) == [2, 8]
    assert layouts.warps_per_cta(SliceLayout(0, ROWS), [32]) == [4, 1]
    assert layouts.warps_per_cta(DistributedLinearLayout.of(ROWS.linear([32, 32])), [32, 32]) == [4, 1]


def test_pictures():
    assert BlockedLayout([2], [32], [1], [0]).format_tensor_view([64]).split()[:3] == ["T0:0", "T0:1", "T1:0"]
    assert ROWS.format_hardware_view([16, 32]).splitlines()[1].split()[:2] == ["(0,0)", "(0,4)"]
    assert SwizzledSharedLayout(1, 1, 2, [1, 0]).format_tensor_view([2, 2]) == "0 1\n3 2\n"
    assert SwizzledSharedLayout(1, 1, 2, [1, 0]).format_hardware_view([2, 2]).splitlines()[2] == "2: (1,1)"


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: BlockedLayout([3], [32], [4], [0]), "powers of two"),
        (lambda: BlockedLayout([1, 1], [32], [4], [0]), "1 axes"),
        (lambda: BlockedLayout([1, 1], [32, 1], [4, 1], [0, 0]), "each axis once"),
        (lambda: ROWS.linear([8]), "2 axes"),
        (lambda: SliceLayout(2, ROWS), "dim is 2"),
        (lambda: DotOperandLayout(2, ROWS, 1), "0 or 1"),
        (lambda: NVMMADistributedLayout([4, 0], [4, 1], [16, 8]), "version"),
        (lambda: DistributedLinearLayout([], [[1], [2], [4], [8], [8]], [], [], [32]), "every element"),
        (lambda: DistributedLinearLayout([[64]], [[1], [2], [4], [8], [16]], [], [], [32]), "outside the shape"),
        (lambda: NVMMASharedLayout(48, 16, 2), "0, 32, 64 or 128"),
        (lambda: NVMMASharedLayout(128, 16, 2).linear([64, 32]), "needs 64 elements"),
        (lambda: PaddedSharedLayout([[32, 4], [32, 2]], [0]), "distinct"),
        (lambda: PaddedSharedLayout([[32, 3]], [0]), "powers of two"),
        (lambda: SharedLinearLayout([[1], [1]]), "same element"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(LayoutError, match=message):
        make()
