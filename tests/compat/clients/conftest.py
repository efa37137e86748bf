"""Real libraries on tegula, against eager PyTorch. They need the shim, so `test_clients.py` starts them as a child.

    python -m tegula run -m pytest tests/compat/clients/*_cases.py

Cases marked `quick` are those that CI runs. They use a GPU if there is one.
"""

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: the slice of the libraries' cases that CI runs")


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
