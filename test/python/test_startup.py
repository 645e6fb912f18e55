"""What is settled once in a process: the torch release, the backend's name and the target."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

COMPILE = """
import torch
def fn(x, index):
    y = (x[index] * 3).sin().softmax(-1)
    return y, y.half().float().sum(0), y.bfloat16() > 0.02, (index * 5) // 3, x.argmax(1)
compiled = torch.compile(fn, backend="llvmjit")
for _ in range(3):
    args = torch.randn(19, 67), torch.randint(19, (23,))
    torch.testing.assert_close(compiled(*args), fn(*args), atol=1e-3, rtol=1e-3)
import llvmjit
assert llvmjit.stats()["graph_runs"] == 2
"""


def run(source, **environment):
    command = [sys.executable, "-c", "import torch; torch.manual_seed(0)\n" + source]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_other_torch_release_is_refused_with_the_remedy():
    error = run("torch.__version__ = '2.3.4'; import llvmjit").stderr
    release = torch.__version__.partition("+")[0]
    assert f"ImportError: llvmjit was built for torch {release}, but torch 2.3.4 is" in error
    assert f"pip install torch=={release}" in error


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize("order", ["triton, llvmjit", "llvmjit, triton"])
def test_coexists_with_the_llvm_in_triton(order):
    result = run(f"import {order}\n{COMPILE}")
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX2")
@pytest.mark.parametrize(("capability", "widest"), [("avx2", "ymm"), ("default", "xmm")])
def test_capability_limits_the_vector_width(tmp_path, capability, widest):
    result = run(COMPILE, ATEN_CPU_CAPABILITY=capability, LLVMJIT_DUMP_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assembly = "".join(path.read_text() for path in tmp_path.glob("*.s"))
    assert widest in assembly
    assert "zmm" not in assembly
