"""Two gloo ranks on loopback, which share one disk cache. The checks are in ranks.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(not torch.distributed.is_available(), reason="torch has no distributed package")
def test_two_ranks(tmp_path):
    here = Path(__file__).parent
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(here.parent), *sys.path]),
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, here / "ranks.py", str(rank), tmp_path / "rendezvous"], env=environment
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=240) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
