"""A pytest plug-in for a library's own suite: it leaves out the cases whose shapes are sized for a GPU."""

import math

LIMIT = 2**21
"""Of the product of a case's integer parameters."""


def _integers(value):
    if isinstance(value, tuple | list):
        return [number for item in value for number in _integers(item)]
    return [value] if type(value) is int and value > 0 else []


def _fits(item):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return math.prod(_integers([value for name, value in parameters.items() if "index" not in name])) <= LIMIT


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _fits(item)])
    items[:] = filter(_fits, items)
