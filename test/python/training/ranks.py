"""One of the two processes of test_distributed.py: `ranks.py RANK RENDEZVOUS_FILE`."""

import copy
import sys

import harness
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import llvmjit


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        # Wide enough for two buckets, at which Dynamo splits its graph.
        self.body = nn.Sequential(
            nn.Linear(6, 600), nn.BatchNorm1d(600), nn.GELU(), nn.Linear(600, 600), nn.Tanh()
        )
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.body(x)


def train(model, rank):
    torch.manual_seed(rank)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(4):
        with model.no_sync():
            model(torch.randn(5, 6)).square().mean().backward()
        model(torch.randn(5, 6)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [*model.parameters(), *model.buffers()]


def check_data_parallel(jit, rank):
    torch.manual_seed(0)
    net = Net()

    def parallel(module):
        return DistributedDataParallel(module, find_unused_parameters=True, bucket_cap_mb=1)

    expected = train(parallel(copy.deepcopy(net)), rank)
    for wrap in (lambda net: parallel(jit(net)), lambda net: jit(parallel(net))):
        llvmjit.reset()
        harness.assert_same(train(wrap(copy.deepcopy(net)), rank), expected, atol=1e-4, rtol=1e-4)
        stats = llvmjit.stats()
        assert stats["graph_runs"] >= 8 and not stats["fallbacks"], stats


def check_collectives(jit, rank):
    def fn(x):
        total, largest, first = x * 2, x.sin(), x + 1
        dist.all_reduce(total)
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        dist.all_reduce(x * 3)
        first.mul_(total)
        dist.broadcast(first, 0)
        return total - largest * first

    llvmjit.reset()
    compiled = jit(fn)
    # Only one rank meets new strides, so the two record at different times.
    for call in range(4):
        x = (torch.arange(16.0) + rank + call)[:: 2 if rank and call > 1 else 1][:8]
        harness.assert_same(compiled(x), fn(x))
    assert llvmjit.stats()["graph_runs"]


def check_subclasses(jit):
    mesh = init_device_mesh("cpu", (2,))

    def fn(x, w):
        return (x @ w).tanh().sum(0)

    compiled = jit(fn)
    for call in range(3):
        torch.manual_seed(call)
        x, w = torch.randn(4, 6), torch.randn(6, 4, requires_grad=True)
        sharded = distribute_tensor(w.detach(), mesh, [Shard(1)]).requires_grad_()
        result = compiled(distribute_tensor(x, mesh, [Shard(0)]), sharded).full_tensor()
        result.sum().backward()
        fn(x, w).sum().backward()
        harness.assert_same((result, sharded.grad.full_tensor()), (fn(x, w), w.grad))


def main(rank, rendezvous):
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    for jit in harness.ENTRY_POINTS.values():
        check_data_parallel(jit, rank)
        check_collectives(jit, rank)
        check_subclasses(jit)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
