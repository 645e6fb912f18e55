"""Compiled code under threads and `fork`."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import assert_same

import llvmjit

THREADS = 8


def fn(x):
    centred = x - x.mean(0)
    return (centred @ centred.t()).softmax(-1) * 2


def call_repeatedly(compiled, rows, times):
    for _ in range(times):
        x = torch.randn(rows, 70) / 4
        assert_same(compiled(x), fn(x))


def on_threads(work):
    barrier = threading.Barrier(THREADS)

    def start(number):
        barrier.wait()
        work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(start, range(THREADS)))


@pytest.fixture
def compiled():
    # In torch 2.11, `dynamic=True` patches a global setting in each call, and threads corrupt it.
    function = torch.compile(fn, backend="llvmjit")
    x = torch.randn(5, 70)
    torch._dynamo.mark_dynamic(x, 0)
    function(x)
    return function


@pytest.fixture
def one_thread():
    """As in DataLoader's workers, since OpenMP's threads do not survive a fork."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_threads_share_one_graph(compiled):
    on_threads(lambda number: call_repeatedly(compiled, 20 + 9 * number, 25))
    stats = llvmjit.stats()
    assert (stats["graphs"], stats["graph_runs"], stats["fallbacks"]) == (1, THREADS * 25, 0)


def test_threads_record_at_once(compiled):
    llvmjit.reset()
    on_threads(lambda number: call_repeatedly(compiled, 20 + 9 * number, 5))
    stats = llvmjit.stats()
    assert stats["graphs"] + stats["graph_runs"] == THREADS * 5
    assert stats["graph_runs"] >= THREADS * 4


def test_reset_while_other_threads_run(compiled):
    def work(number):
        for _ in range(4):
            call_repeatedly(compiled, 200, 5)
            if number == 0:
                llvmjit.reset()

    on_threads(work)
    call_repeatedly(compiled, 200, 2)
    assert llvmjit.stats()["graph_runs"] > 0
    assert llvmjit.stats()["fallbacks"] == 0


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_forked_child_runs_and_compiles(one_thread, compiled):
    def child():
        call_repeatedly(compiled, 300, 2)
        fresh = torch.compile(lambda x: x.cos().sum(0) * 3, backend="llvmjit")
        for x in torch.randn(2, 4, 9):
            assert_same(fresh(x), x.cos().sum(0) * 3)
        assert (llvmjit.stats()["graphs"], llvmjit.stats()["graph_runs"]) == (2, 4)

    call_repeatedly(compiled, 300, 1)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0


@torch.no_grad()
def test_the_number_of_threads_changes_no_bit():
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0)
    compiled, x, before = llvmjit.compile(layer), torch.randn(96, 2, 128), torch.get_num_threads()
    compiled(torch.zeros_like(x))
    results = []
    try:
        for threads in (1, 2, 3, 7):
            torch.set_num_threads(threads)
            results.append(compiled(x))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[0], layer(x))
    assert all(torch.equal(result, results[0]) for result in results)
    assert llvmjit.stats()["graph_runs"] == 4
