"""Faults that kernel writers have reported in public, and traps for vectorising and layout-based compilers.

Expected values come from PyTorch, NumPy or Triton's documented semantics.
"""

import pytest

from tests.kernels.reported import tensors


@pytest.fixture(autouse=True)
def place_tensors(target, monkeypatch):
    monkeypatch.setattr(tensors, "device", target.device)
