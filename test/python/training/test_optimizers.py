"""Compiled optimizer steps, and whole training steps."""

import copy

import harness
import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import llvmjit

OPTIMIZERS = {
    "sgd": lambda ps: optim.SGD(ps, 0.1),
    "nesterov": lambda ps: optim.SGD(ps, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "sgd_fused": lambda ps: optim.SGD(ps, 0.1, momentum=0.9, fused=True),
    "adam": lambda ps: optim.Adam(ps, 0.01, weight_decay=0.1, maximize=True),
    "adam_foreach": lambda ps: optim.Adam(ps, 0.01, amsgrad=True, foreach=True),
    "adamw": lambda ps: optim.AdamW(ps, 0.01),
    "adamw_fused": lambda ps: optim.AdamW(ps, 0.01, fused=True),
    "adamw_tensor_lr": lambda ps: optim.AdamW(ps, torch.tensor(0.01)),
    "rmsprop": lambda ps: optim.RMSprop(ps, 0.01, momentum=0.5),
}


def mlp():
    return nn.Sequential(nn.Linear(6, 40), nn.Tanh(), nn.Linear(40, 3))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_step_follows_a_schedule_without_recompiling(name):
    observed = []
    for jit in (lambda fn: fn, lambda fn: llvmjit.compile(fn, fullgraph=True)):
        torch.manual_seed(0)
        parameters = list(mlp().parameters())
        optimizer = OPTIMIZERS[name](parameters)
        scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
        step, graphs = jit(optimizer.step), []
        for _ in range(8):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            step()
            scheduler.step()
            graphs.append(llvmjit.stats()["graphs"])
        observed.append((parameters, optimizer.state_dict()["state"]))
    harness.assert_same(observed[1], observed[0], rtol=1e-5, atol=1e-6)
    # The first step makes the optimizer's state.
    assert graphs[1:] == [graphs[1]] * 7
    stats = llvmjit.stats()
    assert stats["graph_runs"] >= 6 and not stats["library_ops"], stats


@pytest.mark.parametrize("name", ["nesterov", "adamw"])
def test_step_makes_one_pass_over_each_parameter(name):
    parameters = [nn.Parameter(torch.randn(size)) for size in (1001, 1002, 1003)]
    optimizer = OPTIMIZERS[name](parameters)
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    lines = llvmjit.explain(optimizer.step)().ir("linalg").splitlines()
    for parameter in parameters:
        size = f"[{len(parameter)}]"
        assert sum("trace.launch" in line and size in line for line in lines) == 1
        assert not any("trace.alloc" in line and size in line for line in lines)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(20, 16), nn.Parameter(torch.zeros(12, 16))
        self.norms = nn.ModuleList(nn.LayerNorm(16) for _ in range(3))
        self.qkv, self.mix = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16), nn.Dropout(0.1))

    def forward(self, ids):
        x = self.tokens(ids) + self.positions
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        x = x + self.mlp(self.norms[1](x))
        return F.linear(self.norms[2](x), self.tokens.weight).flatten(0, 1)


def counting():
    ids = (torch.randint(20, (4, 1)) + torch.arange(12)) % 20
    return ids, (ids.flatten() + 1) % 20


def convnet():
    return nn.Sequential(
        *(nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 8, 3), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)),
    )


def shifted_images():
    labels = torch.randint(2, (8,))
    return torch.randn(8, 2, 8, 8) + labels.view(8, 1, 1, 1), labels


@pytest.mark.parametrize(
    ("make_model", "make_batch", "name"),
    [(Gpt, counting, "adamw"), (convnet, shifted_images, "sgd")],
)
def test_whole_steps_follow_eagers_loss_curve(make_model, make_batch, name):
    start, curves = make_model(), []
    for jit in (lambda fn: fn, lambda fn: llvmjit.compile(fn, fullgraph=True)):
        torch.manual_seed(1)
        model = copy.deepcopy(start)
        optimizer = OPTIMIZERS[name](model.parameters())

        @jit
        def step(x, labels, model=model, optimizer=optimizer):
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        curves.append(torch.stack([step(*make_batch()) for _ in range(200)]))
        assert all(parameter.grad is None for parameter in model.parameters())
    harness.assert_same(curves[1], curves[0], rtol=0.02, atol=0.005)
    assert curves[1][-20:].mean() < curves[1][:20].mean() / 2
    stats = llvmjit.stats()
    assert stats["graph_runs"] >= 3 * 198 and stats["graphs"] <= 4 and not stats["fallbacks"], stats


def test_gradients_are_zeroed_in_place():
    model = mlp()
    optimizer = optim.SGD(model.parameters(), 0.1)
    zero = llvmjit.compile(lambda: optimizer.zero_grad(set_to_none=False), fullgraph=True)
    for _ in range(4):
        model(torch.randn(2, 6)).sum().backward()
        zero()
        assert not any(parameter.grad.any() for parameter in model.parameters())
    assert llvmjit.stats()["graph_runs"] >= 2
