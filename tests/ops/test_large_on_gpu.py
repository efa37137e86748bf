"""Tensors of more than 2**31 elements, for which only a GPU is quick enough."""

import pytest
import torch
import torch.nn.functional as F

from tegula import ops
from tests.targets import has_gpu

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
ROWS, COLUMNS = 2**21 + 3, 1024

CASES = {
    "arange": lambda x: torch.arange(7, 7 + x.numel(), device=x.device)[-5000:],
    "add": lambda x: x + x[0],
    "transposed copy": lambda x: x.T.contiguous(),
    "sum of rows": lambda x: x.sum(1, dtype=torch.float32),
    "greatest of columns": lambda x: x.amax(0),
    "argmax": lambda x: x.argmax(),
    "softmax": lambda x: x.softmax(1)[-5000:],
    "layer norm": lambda x: F.layer_norm(x, (COLUMNS,))[-5000:],
    "cumsum": lambda x: x.cumsum(1)[-5000:],
    "index_select": lambda x: x.index_select(0, torch.arange(0, ROWS, 1009, device=x.device)),
    "flip": lambda x: x.flip(0),
    "cat": lambda x: torch.cat([x, x[:5]]),
    "mm": lambda x: x @ x[:COLUMNS, :16],
}


@pytest.fixture(scope="module")
def large():
    x = torch.empty(ROWS, COLUMNS, dtype=torch.float16, device="cuda").random_(-1, 2)
    x[-1, -2] = 2
    yield x
    torch.cuda.empty_cache()


@pytest.mark.parametrize("name", CASES)
def test_indices_are_wide_enough(large, name):
    expected = CASES[name](large).clone()
    with ops.use() as log:
        found = CASES[name](large)
    assert not log.fallbacks
    if not found.equal(expected):  # That takes far less memory.
        torch.testing.assert_close(found, expected)
