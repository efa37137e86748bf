import shutil
import subprocess

import pytest


@pytest.fixture
def assemble(tmp_path):
    """NVIDIA's assembler on PTX text; it returns the report on registers and spills."""
    if shutil.which("ptxas") is None:
        pytest.skip("needs ptxas")

    def run(ptx):
        (tmp_path / "kernel.ptx").write_text(ptx)
        architecture = ptx.partition(".target ")[2].split()[0]
        command = ["ptxas", "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run
