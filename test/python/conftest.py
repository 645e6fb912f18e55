"""Every test starts with no compiled code, and runs with the verifier on."""

import os

import pytest
import torch

import llvmjit


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["LLVMJIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["LLVMJIT_VERIFY"] = "1"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    llvmjit.reset()
    torch.manual_seed(0)
