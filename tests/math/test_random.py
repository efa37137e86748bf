import numpy as np
import pytest

import tegula
import tegula.language as tl
from tests.math.samples import compute


@tegula.jit
def encrypt(out, words, ROUNDS: tl.constexpr):
    block = tl.philox_impl(*[tl.load(words + index) for index in (0, 1, 2, 3, 4, 5)], ROUNDS)
    for index in tl.static_range(4):
        tl.store(out + index, block[index])


def test_philox_4x32_gives_the_published_answer(target):
    """The digits-of-pi vector of D. E. Shaw Research's Random123."""
    words = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0], np.uint32)
    out = np.zeros(4, np.uint32)
    target.launch(encrypt[(1,)], out, words, 10)
    assert out.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_philox_4x64_agrees_with_numpy(target):
    words, out = np.random.default_rng(0).integers(1, 2**64, 6, np.uint64), np.zeros(4, np.uint64)
    target.launch(encrypt[(1,)], out, words, 10)
    words[0] -= 1  # NumPy counts up before it draws.
    np.testing.assert_array_equal(out, np.random.Philox(counter=words[:4], key=words[4:]).random_raw(4))


@tegula.jit
def integers(offset):
    return tl.randint(1234, offset)


@tegula.jit
def uniform(offset):
    return tl.rand(0x1234567890, offset)


@tegula.jit
def normal(offset):
    return tl.randn(5, offset)


def test_streams_are_tritons(target):
    """Recorded from Triton 3.6 on an H100."""
    offsets = [np.array([0, 1, -1, 7], np.int32)]
    assert compute(target, integers, offsets, np.uint32).tolist() == [546353992, 2666454581, 1032134355, 3004048045]
    want = [0.8274157047271729, 0.21766144037246704, 0.8338842391967773, 0.9748250842094421]
    assert compute(target, uniform, offsets, np.float32).tolist() == want
    want = [0.7889513373374939, -0.3259550631046295, -0.8005101680755615, 0.30386990308761597]
    np.testing.assert_allclose(compute(target, normal, offsets, np.float32), want, rtol=1e-6)


def test_the_upper_half_of_an_offset_counts(target):
    first, second = compute(target, integers, [np.array([7, 7 + 2**32])], np.uint32)
    assert first == 3004048045 != second


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_uniform_numbers_stay_below_one(target, dtype):
    limits = np.iinfo(dtype)
    got = compute(target, tl.uint_to_uniform_float, [np.array([0, -1, limits.min, limits.max], dtype)], np.float32)
    assert got[0] == got[1] == 0 and 0.9999998 < got[2] == got[3] < 1
