import pytest

from tests.targets import has_gpu


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        pytest.skip("needs a GPU")
    return request.param
