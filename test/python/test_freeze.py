"""What `freeze` folds, and that without it every call reads the weights."""

import copy
import gc
import weakref

import pytest
import torch
from harness import assert_same, compare
from torch import nn

import llvmjit

FROZEN = {"freeze": True}
ENTRY_POINTS = {
    "native": llvmjit.compile,
    "backend": lambda fn, options=None: torch.compile(fn, backend="llvmjit", options=options),
}
over_entry_points = pytest.mark.parametrize("jit", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def read_dumps(tmp_path, monkeypatch):
    monkeypatch.setenv("LLVMJIT_DUMP_DIR", str(tmp_path))
    return lambda: "".join(path.read_text() for path in tmp_path.glob("*.linalg.mlir"))


def mlp():
    return nn.Sequential(nn.Linear(96, 200), nn.GELU(), nn.Linear(200, 70))


def rows(k):
    return (torch.randn(100, 96),)


def assert_runs_natively(runs):
    stats = llvmjit.stats()
    assert (stats["graph_runs"], stats["fallbacks"], stats["library_ops"]) == (runs, 0, {})


@over_entry_points
def test_by_default_an_edit_that_no_counter_sees_is_seen(jit):
    model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.Flatten(2), nn.Linear(196, 70))

    def make_args(k):
        for weight in model.parameters():
            weight.data.numpy()[...] = torch.randn(weight.shape) / 16
        return (torch.randn(1, 32, 16, 16),)

    compare(model, jit(model), make_args, 3)
    assert_runs_natively(2)


@over_entry_points
def test_frozen_weights_are_packed_once(jit, read_dumps):
    model = mlp()
    compare(model, jit(model, options=FROZEN), rows, 3)
    assert_runs_natively(2)
    assert "folder = @graph_folder" in read_dumps()


def test_models_that_share_a_graph_keep_their_own_weights():
    models = [mlp() for _ in range(3)]

    def run(model, x):
        return model(x)

    compare(run, llvmjit.compile(run, options=FROZEN), lambda k: (models[k % 3], *rows(k)), 7)
    assert llvmjit.stats()["graphs"] == 1


@over_entry_points
def test_loading_other_weights_folds_again(jit):
    model = mlp()
    compiled = jit(model, options=FROZEN)
    compare(model, compiled, rows, 2)
    model.load_state_dict(mlp().state_dict())
    compare(model, compiled, rows, 1)
    model[0].weight.data = torch.randn(200, 96) / 10
    compare(model, compiled, rows, 1)
    assert_runs_natively(3)


def test_folded_weights_keep_no_model_alive():
    run = llvmjit.compile(lambda model, x: model(x), options=FROZEN)
    model = mlp()
    for k in range(2):
        run(model, *rows(k))
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None
    assert_runs_natively(1)


def test_results_computed_from_weights_alone_are_new_in_each_call():
    weight = nn.Parameter(torch.randn(64, 64))

    def run(x):
        normalized = weight / weight.norm(dim=0)
        changed = normalized.clone()
        changed[0] = x[0]
        return x @ normalized, normalized, changed

    compiled = llvmjit.compile(run, options=FROZEN)
    for _ in range(3):
        x = torch.randn(40, 64)
        results = compiled(x)
        assert_same(results, run(x))
        for result in results:
            result.zero_()
    assert_runs_natively(2)


def test_a_weight_that_the_graph_writes_is_not_frozen():
    def run(model, x):
        model[0].weight.mul_(0.5)
        return model(x)

    eager = mlp()
    twin, compiled = copy.deepcopy(eager), llvmjit.compile(run, options=FROZEN)
    for k in range(3):
        (x,) = rows(k)
        assert_same(compiled(twin, x), run(eager, x))
    assert_runs_natively(2)


@pytest.mark.parametrize(
    ("shape", "padding", "dynamic"),
    [((2, 64, 30, 27), 1, False), ((1, 128, 12, 12), 0, False), ((1, 64, 21, 33), 2, True)],
)
def test_winograd(shape, padding, dynamic, read_dumps):
    model = nn.Conv2d(shape[1], 160, 3, padding=padding)

    def make_args(k):
        return (torch.randn(*shape[:2], *(side + 3 * k * dynamic for side in shape[2:])),)

    compare(model, llvmjit.compile(model, dynamic=dynamic, options=FROZEN), make_args, 4)
    assert_runs_natively(3)
    assert "trace.assert" in read_dumps()


@over_entry_points
@pytest.mark.parametrize("special", [torch.inf, torch.nan])
def test_winograd_does_not_spread_special_values(jit, special):
    model = nn.Conv2d(64, 64, 3, padding=1)

    def make_args(k):
        x = torch.randn(1, 64, 32, 32)
        x[0, 5, 7 * k, 30] = special if k > 1 else 0
        return (x,)

    compare(model, jit(model, options=FROZEN), make_args, 5)
    assert_runs_natively(1)
