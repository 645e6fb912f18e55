"""Compiled code inside autograd: each scenario must see what it sees in eager."""

import gc
import threading
import weakref

import harness
import pytest
import torch
import torch.nn.functional as F
from harness import attempt
from torch import nn
from torch.utils.checkpoint import checkpoint

import llvmjit

SCENARIOS = {}


def scenario(falls_back=False, tolerance=None):
    """Registers a function that takes a compiler and returns one step, which is run three times."""

    def register(make_step):
        SCENARIOS[make_step.__name__] = make_step, falls_back, tolerance
        return make_step

    return register


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@scenario()
def accumulation_into_shared_weights(jit):
    w, unused = leaf(5, 5), leaf(2)
    f = jit(lambda x: ((x @ w).tanh() @ w.T * (x @ w.detach())).sum() + unused.detach().sum())

    def step():
        f(torch.randn(3, 5)).backward()
        return w.grad.clone(), unused.grad

    return step


@scenario()
def gradients_own_their_memory(jit):
    f = jit(lambda a, b, c: (a + b + c.view(2, 3)).exp().sum())
    inputs = leaf(2, 3), leaf(2, 3), leaf(6)

    def step():
        f(*inputs).backward()
        inputs[0].grad.mul_(2)
        return [x.grad.clone() for x in inputs]

    return step


@scenario()
def unused_outputs_send_nothing(jit):
    f = jit(lambda x, y: (x.sin(), (x * y).sqrt(), y.round()))

    def step():
        found = []
        for used in range(3):
            x, y = leaf(9), torch.zeros(9, requires_grad=True)
            f(x, y)[used].sum().backward()
            found.append((x.grad, y.grad))
        return found

    return step


@scenario()
def independent_outputs_are_differentiated_apart(jit):
    def fn(x, y):
        shifted = x + 1
        return shifted.sin(), shifted.cos(), y.exp() * y

    f = jit(fn)

    def step():
        x, y = leaf(4), leaf(4)
        outputs = f(x, y.tanh())
        for output in outputs:
            output.sum().backward()
        return x.grad, y.grad, attempt(outputs[0].sum().backward)

    return step


@scenario()
def outputs_that_feed_others_are_observed(jit):
    def fn(x, w):
        hidden = (x * w).tanh()
        rows = hidden.view(2, 3)
        return hidden, rows, (rows.sin() * w[:3]).sum() + hidden.square().sum()

    f = jit(fn)

    def step():
        x, w = leaf(6), leaf(6)
        hidden, rows, loss = f(x, w)
        partial = torch.autograd.grad(loss, [hidden, rows], retain_graph=True)
        seen = []
        hidden.register_hook(lambda g: seen.append(g.clone()) or g * 3)
        rows.retain_grad()
        (loss + hidden.sum()).backward()
        return partial, seen, rows.grad, x.grad, w.grad

    return step


@scenario()
def gradients_of_some_inputs(jit):
    f = jit(lambda x, a, b: ((x * a).sin() * b).sum())

    def step():
        x, a, b = torch.randn(5), leaf(5), leaf(5)
        loss = f(x, a, b)
        x.add_(1)
        first = torch.autograd.grad(loss, b, retain_graph=True)
        return first, attempt(torch.autograd.grad, loss, a)

    return step


@scenario()
def retained_graph(jit):
    f = jit(lambda x, w: ((x @ w).sigmoid() @ w).square().mean())

    def step():
        x, w = leaf(4, 8), leaf(8, 8)
        loss = f(x, w)
        loss.backward(retain_graph=True)
        loss.backward()
        return x.grad, w.grad, attempt(loss.backward)

    return step


@scenario()
def only_what_eager_saves_must_not_change(jit):
    f = jit(lambda x, y, w: (((x + 1) * w).sin() * y, w.exp(), w * 2))

    def step():
        found = []
        for changed in range(5):
            x, y, w = torch.randn(7), torch.randn(7), leaf(7)
            outputs = f(x, y, w)
            (x, y, *outputs)[changed].detach().mul_(2)
            found.append((attempt(sum(outputs).sum().backward), changed in (1, 3) or w.grad))
        return found

    return step


@scenario()
def writes_to_inputs_and_returned_views(jit):
    def fn(h, buffer, gain):
        y = h * 2
        y[:, 0] = 0
        h.mul_(gain).relu_()
        buffer[1] = y[0] + gain
        return y, y[1], h[0]

    f = jit(fn)

    def step():
        x, gain, buffer = leaf(4, 3), leaf(3), torch.zeros(2, 3)
        whole = x * 1
        y, row, first = f(whole[1:], buffer, gain)
        row.mul_(gain)
        (y.sum() + first.sum() + whole.square().sum() + buffer.exp().sum()).backward()
        return whole, buffer, x.grad, gain.grad, row._base is y

    return step


@scenario()
def a_written_view_has_its_new_history(jit):
    f = jit(lambda x: x[1:].copy_(x[:-1] * 2).sum())

    def step():
        x = leaf(6)
        view = (x * 1).view(3, 2)
        f(view)
        view.backward(torch.randn(3, 2))
        return x.grad

    return step


@scenario()
def views_of_detached_inputs_have_no_history(jit):
    f = jit(lambda x: x.detach()[1:])
    return lambda: f(leaf(4))


@scenario()
def a_leaf_cannot_be_written(jit):
    f = jit(lambda x: x.mul_(2).sum())

    def step():
        x = leaf(3)
        f(x * 1).backward()
        with pytest.raises(RuntimeError):
            f(x)
        return x.grad, x.detach()

    return step


@scenario(falls_back=True)
def double_backward(jit):
    def fn(x, w):
        hidden = F.dropout(x * w, 0.3).tanh()
        return hidden, (hidden**3 * x).sum()

    f = jit(fn)

    def step():
        x, w, seen = leaf(9), leaf(9), []
        x.register_hook(lambda g: seen.append(g.detach().clone()))
        hidden, loss = f(x, w)
        first = torch.autograd.grad(loss, [x, hidden], create_graph=True)
        second = torch.autograd.grad(first[1].sum(), hidden, retain_graph=True)
        (first[0].square().sum() + loss).backward()
        return first, second, x.grad, w.grad, seen, torch.rand(1)

    return step


@scenario(falls_back=True)
def batched_gradients(jit):
    f = jit(lambda x: x.sin() * x.sum())

    def step():
        x = leaf(3)
        return torch.autograd.grad(f(x), x, torch.eye(3), is_grads_batched=True)

    return step


@scenario()
def hooks_fire_once(jit):
    model, seen = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)), []
    model[1].register_full_backward_hook(lambda _, into, out: seen.append((into, out)))
    model[0].weight.register_hook(lambda g: seen.append(g.clone()))
    model[2].bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))

    def fn(x):
        hidden = x.tanh()
        before = hidden * hidden
        hidden.register_hook(lambda g: g.clamp(-0.1, 0.1))
        return model(hidden + before)

    f = jit(fn)

    def step():
        seen.clear()
        x = leaf(3, 4)
        f(x).sum().backward()
        return list(seen), x.grad

    return step


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.save_for_backward(x)
        ctx.strength = strength
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.strength * ctx.saved_tensors[0].abs(), None


@torch.library.custom_op("llvmjit_test::straight_through", mutates_args=())
def straight_through(x: torch.Tensor) -> torch.Tensor:
    return x.round()


straight_through.register_fake(torch.empty_like)
straight_through.register_autograd(lambda ctx, gradient: gradient * 5)


@scenario()
def formulas_of_the_user(jit):
    f = jit(lambda x: straight_through(Reversed.apply(x.sin(), 0.5) * x).cos().sum())

    def step():
        x = leaf(6)
        f(x).backward()
        return x.grad

    return step


def block():
    return nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.2), nn.GELU(), nn.LayerNorm(6))


def gradients_of(module, x):
    return x.grad, [parameter.grad.clone() for parameter in module.parameters()]


@scenario()
def checkpoints_inside(jit):
    blocks = nn.ModuleList([block(), block()])

    def fn(x):
        x = checkpoint(blocks[0], x.sin(), use_reentrant=False)
        return checkpoint(blocks[1], x, use_reentrant=True).square().mean()

    f = jit(fn)

    def step():
        x = leaf(3, 6)
        f(x).backward()
        return gradients_of(blocks, x), torch.rand(1)

    return step


@scenario(falls_back=True)
def a_checkpoint_stops_early_while_it_is_recorded(jit):
    f = jit(lambda x: F.layer_norm(x, (4,)))

    def step():
        x, calls = leaf(3, 4), []

        def body(y):
            calls.append(None)
            # The second time, other strides need a recording of their own.
            return f(y if len(calls) == 1 else y.T.contiguous().T)

        checkpoint(body, x, use_reentrant=False).backward(torch.randn(3, 4))
        return x.grad

    return step


@scenario(tolerance=1e-3)
def checkpoints_around(jit):
    model = block()
    f = jit(model)

    def step():
        x = leaf(3, 6)
        checkpoint(lambda y: f(f(y).exp()).sin(), x, use_reentrant=False).sum().backward()
        return gradients_of(model, x), torch.rand(1)

    return step


@scenario()
def hooks_for_saved_tensors_see_what_eager_saves(jit):
    f = jit(lambda x, w: ((x + 1).sin() * w).exp().sum())

    def step():
        x, w, seen = leaf(5), leaf(5), []
        hooks = lambda t: seen.append(t.detach().clone()) or t.half(), torch.Tensor.float
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            loss = f(x, w)
        loss.backward()
        return seen, x.grad, w.grad

    return step


@scenario(tolerance=5e-2)
def autocast(jit):
    model = block()

    def fn(x):
        with torch.autocast("cpu"):
            hidden = x * 2
            first = model(hidden)
            return first * model(hidden.add_(1) if not hidden.requires_grad else hidden + 1)

    f = jit(fn)

    def step():
        x = leaf(8, 6)
        y = f(x)
        y.float().mean().backward()
        return y, gradients_of(model, x)

    return step


@scenario()
def batch_norm_twice_before_backward(jit):
    norm = nn.BatchNorm1d(3)
    f = jit(norm)

    def step():
        x = leaf(6, 3)
        (f(x).sin() + f(x * x).cos()).sum().backward()
        return gradients_of(norm, x), [buffer.clone() for buffer in norm.buffers()]

    return step


@scenario()
def numbers_and_sizes_change(jit):
    f = jit(lambda x, scale: F.leaky_relu(x * scale, scale).mean(0).pow(2).sum() / x.shape[0])
    settings = iter([(3, 0.5), (4, 0.25), (5, 0.75), (9, 0.125), (2, 2.0), (7, 0.5)])

    def step():
        found = []
        for _ in range(2):
            rows, scale = next(settings)
            x = leaf(rows, 4)
            f(x, scale).backward()
            found.append(x.grad)
        return found

    return step


@scenario()
def complex_values_inside(jit):
    f = jit(lambda x: torch.complex(x.tanh(), x).exp().abs().sum())

    def step():
        x = leaf(8)
        f(x).backward()
        return x.grad

    return step


@pytest.mark.parametrize("entry", harness.ENTRY_POINTS)
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, entry):
    make_step, falls_back, tolerance = SCENARIOS[name]
    observed = []
    for jit in (lambda fn: fn, harness.ENTRY_POINTS[entry]):
        torch.manual_seed(0)
        step = make_step(jit)
        observed.append([step() for _ in range(3)])
    harness.assert_same(observed[1], observed[0], rtol=tolerance, atol=tolerance)
    stats = llvmjit.stats()
    assert stats["graph_runs"] >= 2 and bool(stats["fallbacks"]) == falls_back, stats


def test_the_backward_pass_is_native_and_compiled_once():
    f = llvmjit.compile(lambda x: x.sin().sum())
    for call in range(4):
        loss = f(leaf(5))
        runs = llvmjit.stats()["graph_runs"]
        loss.backward()
        assert llvmjit.stats()["graph_runs"] - runs == (call > 0)
    assert llvmjit.stats()["graphs"] == 2


def test_cheap_values_are_computed_again_and_not_saved():
    x = leaf(64, 64)
    forward, backward = (
        llvmjit.explain(lambda x: x.sin().cos().sum())(x).ir("trace").split("trace.graph")[1:]
    )
    assert forward.count("trace.materialize") == 1
    assert "trace.sin" in backward


def test_double_backward_refuses_an_input_that_has_changed():
    f = llvmjit.compile(lambda x, shift: (x + shift).sin().sum())
    for _ in range(2):
        x, shift = leaf(3), torch.randn(3)
        loss = f(x, shift)
    shift.zero_()
    with pytest.raises(RuntimeError, match="runs compiled code again"):
        torch.autograd.grad(loss, x, create_graph=True)


def test_nothing_outlives_the_graph():
    f = llvmjit.compile(lambda x, w: (x * w).exp())
    gc.disable()
    try:
        for runs_backward in (False, False, True):
            x = torch.randn(100)
            y = f(x, leaf(100))
            memory = [weakref.ref(tensor.untyped_storage()) for tensor in (x, y)]
            loss = y.sum()
            del x, y
            if runs_backward:
                loss.backward()
            else:
                del loss
            assert not any(reference() is not None for reference in memory)
    finally:
        gc.enable()


def test_threads_share_a_retained_graph():
    f = llvmjit.compile(lambda x: (x.sin() * x).sum())
    x = leaf(1000)
    f(x)
    loss, found = f(x), []

    def work():
        found.extend(torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(20))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    harness.assert_same(found, [(x.sin() + x * x.cos()).detach()] * 80)
