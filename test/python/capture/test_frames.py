"""Modes, exceptions, breaks and loops, and the ways of calling compiled code."""

import contextlib
import copy
import io
import logging
import pickle
import signal
import subprocess
import sys
import threading
import traceback

import pytest
import torch
from scenarios import agrees, attempt, vector
from torch import nn

import llvmjit

MODES = {
    "no_grad": torch.no_grad,
    "set_grad": lambda: torch.set_grad_enabled(False),
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "profiler": lambda: torch.profiler.record_function("scope"),
    "subclass": torch._C.DisableTorchFunctionSubclass,
    "hooks": lambda: torch.autograd.graph.disable_saved_tensors_hooks("no hooks"),
}


def current_modes():
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch._C._is_torch_function_enabled(),
        torch._C._autograd._saved_tensors_hooks_is_enabled(),
    )


@pytest.mark.parametrize("breaks", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_modes_nest_with_try(mode, breaks):
    def scenario(jit):
        @jit
        def f(x, index):
            seen = []
            try:
                with MODES[mode](), torch.enable_grad():
                    seen.append(x[None] @ x[:, None])
                    if breaks:
                        llvmjit.graph_break()
                    seen.append(current_modes())
                    seen.append(x[index])
            except IndexError:
                seen.append("caught")
            finally:
                seen.append(current_modes())
            return seen, x[None] @ x[:, None]

        for k, index in enumerate((0, 1, 7, 2, 7)):
            with torch.no_grad() if k == 3 else contextlib.nullcontext():
                yield f(vector(k), torch.tensor([index])), current_modes()

    agrees(scenario, fullgraph=not breaks)()


@agrees(fullgraph=True)
def test_effects_before_a_later_error_happen_once(jit):
    log, total = [], torch.zeros(3)

    @jit
    def f(x, index):
        log.append("before")
        total.add_(x)
        picked = x[index] + torch.rand(1)
        total.mul_(2)
        log.append("after")
        return picked

    torch.manual_seed(0)
    for k, index in enumerate((0, 1, 7, 2)):
        yield type(attempt(f, vector(k), torch.tensor([index]))), log, total, torch.rand(1)


@agrees(fullgraph=True)
def test_exceptions_keep_their_chain(jit):
    class Failure(Exception):
        def __init__(self, value):
            super().__init__("failed")
            self.value = value

    @jit
    def f(x, n):
        try:
            try:
                raise AssertionError(f"{n} is too large")
            except AssertionError as error:
                raise Failure(x * 2) from error
        except Failure as failure:
            return failure

    for k in range(4):
        failure = f(vector(k), k)
        lines = [frame.line for frame in traceback.extract_tb(failure.__traceback__)]
        yield failure, failure.value, failure.__cause__, failure.__context__, lines


@agrees
def test_tracebacks_show_the_users_lines(jit):
    def pick(x, index):
        return x[index]

    @jit
    def f(x, index):
        llvmjit.graph_break()
        return [pick(x + 1, index) for _ in "a"]

    for index in (7, 0, 1, 7):
        result = attempt(f, vector(0), torch.tensor([index]))
        frames = traceback.extract_tb(getattr(result, "__traceback__", None))
        yield [(frame.filename, frame.name, frame.lineno) for frame in frames]


@agrees(graphs=8)
def test_a_loop_on_data_compiles_a_bounded_number_of_times(jit):
    @jit
    def f(x):
        steps, sizes = 0, []
        while x.sum() > 1:
            x = x / 2
            steps += 1
            sizes.append(x.max().item())
        return x, steps, sizes

    for k in range(20):
        yield f(vector(3.0**k))


@agrees(graphs=40)
def test_recursion_on_data_compiles_a_bounded_number_of_times(jit):
    @jit
    def f(x):
        return x if x.sum() < 1 else f(x - 1) + 1

    for k in (5, 120, 8):
        yield f(vector(k))


@agrees
def test_library_code_sees_its_callers(jit):
    logger, handler = logging.Logger("capture"), logging.StreamHandler(io.StringIO())
    handler.setFormatter(logging.Formatter("%(funcName)s:%(lineno)d %(message)s"))
    logger.addHandler(handler)

    @jit
    def f(x, n):
        logger.warning("seed %d", n)
        torch.manual_seed(n)
        return x + torch.rand(3)

    for k in range(3):
        yield f(vector(k), k), handler.stream.getvalue()


@agrees(fullgraph=True, graphs=2)
def test_sizes_become_symbols(jit):
    f = jit(lambda x: (x.view(-1, 2).sum(1) * len(x), x.shape, f"{x.size(0) // 2} rows"))
    for size in (4, 6, 8, 10):
        yield f(vector(0, size))


@agrees(fullgraph=True, graphs=1)
def test_mark_dynamic(jit):
    f = jit(lambda x: x * x.shape[0])
    for size in (4, 6, 8):
        x = vector(0, size)
        torch._dynamo.mark_dynamic(x, 0)
        yield f(x)


def test_markers():
    hidden = torch.compiler.disable(lambda: torch.compiler.is_compiling())

    def f(x):
        x = x + torch.compiler.is_compiling()
        torch._dynamo.graph_break()
        return x * 2 + hidden()

    compiled = llvmjit.compile(f, backend="eager")
    for k in range(3):
        assert compiled(vector(k)).equal(vector(k + 1) * 2)
    assert llvmjit.stats()["graph_runs"] > 0
    assert len(llvmjit.explain(f)(vector(0)).breaks) == 2
    with pytest.raises(llvmjit.GraphBreakError, match=r"test_frames\.py"):
        llvmjit.compile(f, fullgraph=True)(vector(0))


@torch.library.custom_op("capture_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor, by: float) -> None:
    x.add_(by)


@agrees(fullgraph=True)
def test_a_custom_op_mutates_its_argument(jit):
    @jit
    def f(x):
        before = x * 2
        bump(x, 1.5)
        return before + x

    for k in range(3):
        x = vector(k)
        yield f(x), x


@agrees(fullgraph=True)
def test_module_hooks_come_and_go(jit):
    torch.manual_seed(0)
    model, log = nn.Sequential(nn.Linear(3, 3), nn.ReLU()).requires_grad_(False), []
    compiled = jit(model)
    for add in (
        lambda: model[0].register_forward_hook(lambda m, args, out: log.append(out)),
        lambda: model[1].register_forward_pre_hook(lambda m, args: args[0] + 1),
        lambda: compiled.register_forward_hook(lambda m, args, out: -out, always_call=True),
        lambda: nn.modules.module.register_module_forward_hook(lambda m, args, out: out * 2),
    ):
        with add():
            yield compiled(vector(0)), compiled(vector(1)), log
        yield compiled(vector(2))
    model.append(nn.Tanh())
    yield compiled(vector(3)), compiled(vector(4))


@torch.no_grad()
def test_a_compiled_module_is_still_the_module():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    compiled = llvmjit.compile(model, backend="eager").eval()
    assert list(compiled.state_dict()) == list(model.state_dict()) and not model.training
    for twin in (compiled, copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        runs = llvmjit.stats()["graph_runs"]
        assert all(twin(vector(k)).equal(model(vector(k))) for k in range(2))
        assert llvmjit.stats()["graph_runs"] > runs
        assert (twin[0].weight is model[0].weight) == (twin is compiled)


@agrees(fullgraph=True, graphs=3)
def test_methods_of_many_instances(jit):
    class Scaler:
        def __init__(self, by):
            self.by = by

        @jit
        def scale(self, x):
            return x * self.by

    for k in range(20):
        yield Scaler(k + 2).scale(vector(k))


def test_deep_recursion_raises():
    @llvmjit.compile(backend="eager")
    def descend(x, n):
        return x + 1 if n == 0 else descend(x, n - 1)

    for k in range(2):
        assert descend(vector(k), 100).equal(vector(k + 1))
        with pytest.raises(RecursionError):
            descend(vector(k), -1)


@pytest.mark.parametrize("step", [lambda x: x, lambda x: x + 1])
def test_a_signal_interrupts_an_endless_loop(step):
    @llvmjit.compile(backend="eager")
    def spin(x):
        while True:
            x = step(x)

    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(2):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            with pytest.raises(KeyboardInterrupt):
                spin(vector(0))
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_a_busy_loop_lets_other_threads_run():
    flags = []

    @llvmjit.compile(backend="eager")
    def wait(x):
        for _ in range(20_000_000):
            if flags:
                return x + 1

    for k in range(2):
        flags.clear()
        threading.Timer(0.1, flags.append, [1]).start()
        assert wait(vector(k)) is not None


def test_threads_share_a_function():
    @llvmjit.compile(backend="eager")
    def f(x, n):
        return x * n if x.sum() > 10 else x - n

    def work(n):
        results[n] = all(f(vector(k), n).equal(f.__wrapped__(vector(k), n)) for k in range(50))

    results = {}
    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(results.values()) == [True] * 4
    assert llvmjit.stats()["graph_runs"] > 100


def test_dynamo_is_not_imported():
    program = """
import sys, torch, llvmjit
f = llvmjit.compile(lambda x, n: x * n if x.sum() > 0 else x)
for n in range(2, 6):
    f(torch.ones(n), n)
assert llvmjit.stats()["graph_runs"] and not {"torch._dynamo", "sympy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@agrees
def test_an_escaped_frame_keeps_its_callers(jit):
    def inner():
        frame = sys._getframe()
        return frame.f_back.f_code.co_name, frame.f_back.f_back.f_code.co_name

    f = jit(lambda x: (x + 1, inner()))
    for k in range(3):
        yield f(vector(k))


@agrees
def test_a_running_generator_can_be_inspected(jit):
    @jit
    def f(x):
        def inner():
            yield x + 1
            yield x + 2

        def outer():
            yield from inner()
            yield running.gi_yieldfrom, running.gi_running

        running = outer()
        return list(running)

    for k in range(3):
        yield f(vector(k))


@agrees(fullgraph=True, graphs=1)
def test_a_module_is_made_after_dynamo_has_run(jit):
    torch.compile(lambda x: x + 1, backend="eager")(vector(0))
    layers = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh(), torch.nn.Sigmoid())
    f = jit(lambda x: layers[:2](x))
    for k in range(3):
        yield f(vector(k))
