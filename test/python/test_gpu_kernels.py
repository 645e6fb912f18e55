"""Kernels as they are scheduled for a GPU: run by the emulator in test/Emulator, and assembled."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import llvmjit
from llvmjit._extension import _C

TESTS = Path(__file__).parent
EMULATOR = TESTS.parents[1] / "build" / "emulator" / "libllvmjit_core.so"
# The other tests of contractions are for register blocks, and are too large to emulate.
CONTRACTIONS = ["test_products.py::test_forms", "test_attention.py::test_query_that_sees_no_key"]
LEFT_OUT = [
    "test_attention.py",
    "test_convolution.py",
    "test_narrow_vectors.py",
    "test_products.py",
]


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The run of the operator tests, and the folder of what they compiled."""
    dumps = tmp_path_factory.mktemp("dumps")
    files = [path for path in (TESTS / "ops").glob("test_*.py") if path.name not in LEFT_OUT]
    files += [f"{TESTS}/ops/{name}" for name in CONTRACTIONS]
    files += [TESTS / "test_kernels.py", TESTS / "training" / "test_gradient_rules.py"]
    # The loader splits LD_PRELOAD at spaces, but not its search path.
    preload = {"LD_PRELOAD": EMULATOR.name, "LD_LIBRARY_PATH": str(EMULATOR.parent)}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env=os.environ | preload | {"LLVMJIT_DUMP_DIR": str(dumps)},
        capture_output=True,
        text=True,
    )
    return result, dumps


def test_emulated_kernels_agree_with_eager(emulated):
    result, dumps = emulated
    assert result.returncode == 0, result.stdout + result.stderr
    assert "@entry_thread" in next(dumps.glob("*.kernel_0.ll")).read_text()


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_ptxas_takes_every_kernel_without_spills(emulated, tmp_path):
    graphs = sorted(emulated[1].glob("*-graph*.trace.mlir"))
    assert graphs
    for graph in graphs:
        (tmp_path / "kernels.ptx").write_text(_C.generate_ptx(graph.read_text(), "sm_90"))
        command = ["ptxas", "-arch=sm_90", "--warn-on-spills", "--warning-as-error", "kernels.ptx"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, f"{graph}: {result.stderr}"


def test_explain_gives_ptx_for_cpu_inputs():
    report = llvmjit.explain(lambda x: x.sin().softmax(-1))(torch.randn(64, 1024))
    ptx = report.ir("ptx")
    for part in (".target sm_90", "ld.global.v4", "st.global.v4", "shfl.sync.bfly", ".shared"):
        assert part in ptx
    assert len(re.findall(r"\.entry", ptx)) == 1
    assert ".extern .func" not in ptx
    assert ".target sm_80" in report.ir("ptx", arch="sm_80")


@pytest.mark.parametrize("arch", ["sm_75", "gfx90a", ""])
def test_unsupported_architecture(arch):
    report = llvmjit.explain(lambda x: x + 1)(torch.randn(4))
    with pytest.raises(RuntimeError, match=f'from sm_80 on, found "{arch}"'):
        report.ir("ptx", arch=arch)
