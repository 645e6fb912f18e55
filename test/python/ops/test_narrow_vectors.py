"""Contractions are planned from the target's registers, so their tests run for AVX2 too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif("avx512" not in Path("/proc/cpuinfo").read_text(), reason="they just did")
def test_contractions_with_avx2():
    names = ["products", "convolution", "attention"]
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files],
        env=os.environ | {"ATEN_CPU_CAPABILITY": "avx2"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
