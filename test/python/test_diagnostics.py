"""`stats()`, `reset()`, the logs and the IR dumps."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from harness import compare

import llvmjit

ZEROS = {
    "graphs": 0,
    "graph_runs": 0,
    "graph_breaks": 0,
    "fallbacks": 0,
    "kernels": 0,
    "cache_hits": 0,
    "library_ops": {},
}


def fn(x):
    return x.cumsum(0).cumsum(1).sin() + 1


def run(compiled=None, calls=3, **options):
    compiled = compiled or torch.compile(fn, backend="llvmjit")
    compare(fn, compiled, lambda k: (torch.randn(4, 4, **options),), calls)
    return compiled


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLVMJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LLVMJIT_LOG", raising=False)


def test_stats():
    run()
    counts = {"graphs": 1, "graph_runs": 2, "kernels": 1, "library_ops": {"aten::cumsum": 2}}
    assert llvmjit.stats() == ZEROS | counts


def test_reset_zeroes_the_counts_and_drops_the_code():
    compiled = run()
    llvmjit.reset()
    assert llvmjit.stats() == ZEROS
    run(compiled)
    stats = llvmjit.stats()
    assert (stats["graphs"], stats["cache_hits"], stats["graph_runs"]) == (1, 1, 2)


def test_silent_by_default(capfd):
    run()
    run(requires_grad=True)
    assert capfd.readouterr() == ("", "")


def test_log_shows_only_the_chosen_topics(capfd, monkeypatch):
    monkeypatch.setenv("LLVMJIT_LOG", "compile")
    run()
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("[llvmjit compile] 1 kernels and 2 library calls")


def test_log_names_library_calls(capfd, monkeypatch):
    monkeypatch.setenv("LLVMJIT_LOG", "all")
    run()
    assert "[llvmjit library] aten::cumsum" in capfd.readouterr().err


def test_log_gives_the_place_and_reason_of_a_fallback(capfd, monkeypatch):
    monkeypatch.setenv("LLVMJIT_LOG", "guards, fallbacks")
    torch.compile(fn, backend="llvmjit")(torch.empty(4, 4, device="meta"))
    place = f"{__file__}:{fn.__code__.co_firstlineno + 1}"
    reason = "it uses a tensor on the device meta"
    assert f"{place} runs uncompiled because {reason}" in capfd.readouterr().err


@pytest.fixture
def dumps(tmp_path, monkeypatch):
    monkeypatch.setenv("LLVMJIT_DUMP_DIR", str(tmp_path / "dumps"))
    run(torch.compile(fn, backend="llvmjit", dynamic=True))
    return tmp_path / "dumps"


def test_dump_points_at_the_python_source(dumps):
    (trace,) = dumps.glob("*.trace.mlir")
    assert f'"{__file__}":{fn.__code__.co_firstlineno + 1}' in trace.read_text()


def test_trace_opt_replays_the_dumps(dumps):
    built = Path(__file__).parents[2] / "build/bin/trace-opt"
    tool = shutil.which("trace-opt") or shutil.which(built)
    if not tool:
        pytest.skip("trace-opt is neither on PATH nor in build/bin")

    def replay(stage, *passes):
        (path,) = dumps.glob(f"*graph*[0-9].{stage}.mlir")
        return subprocess.check_output([tool, path, *passes], text=True)

    assert replay("trace", "--convert-trace-to-linalg") == replay("linalg")
    lowered = replay("trace", "--trace-to-llvm")
    assert "llvm.func" in lowered
    assert lowered == replay("linalg", "--linalg-to-llvm")
