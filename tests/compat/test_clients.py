"""Runs the quick slice of `clients/`. The libraries that are not installed are skipped there."""

from pathlib import Path

from tests.runtime.kernels import output_of


def test_quick_slice(tmp_path):
    cases = sorted(Path(__file__).with_name("clients").glob("*_cases.py"))
    command = "-m", "tegula", "run", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "quick", *cases
    assert " passed" in output_of(*command, FLAGGEMS_CACHE_DIR=str(tmp_path), TEGULA_VERIFY=None)
