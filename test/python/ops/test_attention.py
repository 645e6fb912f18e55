"""Attention, called by name and written out."""

import math
import random as python_random
import re

import pytest
import torch
import torch.nn.functional as F
from harness import check
from samples import INF, generated_floats, random

import llvmjit


def heads(batch, count, length, features, dtype=torch.float32):
    """As a projection leaves them."""
    return random(batch, length, count, features, dtype=dtype).transpose(1, 2)


def written_out(q, k, v):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.size(-1))
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(is_later, -INF).softmax(-1) @ v


@pytest.mark.parametrize("seed", range(24))
def test_random_attentions(seed):
    rng = python_random.Random(seed)
    batch, count, members = rng.choice([1, 2]), rng.choice([1, 5]), rng.choice([1, 3])
    queries, keys = rng.choice([1, 2, 19, 150]), rng.choice([1, 3, 19, 150])
    features = rng.choice([4, 22, 64])
    masking, is_dynamic = ["none", "causal", "boolean", "added"][seed % 4], seed % 3 == 0
    products = batch * count * members * queries * keys * features
    dtype = rng.choice(generated_floats(products, is_dynamic))

    def make_args(call):
        rows, columns = (
            size + 37 * (call + 1) * (is_dynamic and size > 1) for size in (queries, keys)
        )
        masks = {
            "boolean": random(batch, 1, rows, columns, dtype=torch.bool),
            "added": random(rows, columns, dtype=dtype),
        }
        k, v = (heads(batch, count, columns, features, dtype) for _ in range(2))
        return heads(batch, count * members, rows, features, dtype), k, v, masks.get(masking)

    def attend(*args):
        return F.scaled_dot_product_attention(*args, is_causal=masking == "causal", enable_gqa=True)

    check(attend, make_args, dynamic=is_dynamic)


def test_query_that_sees_no_key():
    def make_args(k):
        mask = torch.zeros(20, 20)
        mask[k] = -INF
        return *(heads(1, 2, 20, 16) for _ in range(3)), mask

    def attend(q, k, v, mask):
        operator = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return operator(q, k, v, attn_mask=mask, scale=0.3)

    check(attend, make_args)


@pytest.mark.parametrize("length", [1, 70])
def test_written_out_with_repeated_heads(length):
    def attend(q, k, v):
        return written_out(q, k.repeat_interleave(4, 1), v.repeat_interleave(4, 1))

    check(attend, lambda k: (heads(2, 8, length, 32), heads(2, 2, 70, 32), heads(2, 2, 70, 32)))


@pytest.mark.parametrize("attend", [F.scaled_dot_product_attention, written_out])
def test_scores_are_never_all_in_memory(attend):
    count, length = 16, 1024
    args = [heads(1, count, length, 16) for _ in range(3)]
    plan = llvmjit.explain(lambda *args: attend(*args))(*args).ir("linalg")
    arena = sum(map(int, re.findall(r"trace.arena <(\d+)>", plan)))
    assert "trace.launch" in plan and "trace.call" not in plan
    assert arena < count * length * length


def test_one_head_of_symbolic_length_holds_no_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("LLVMJIT_DUMP_DIR", str(tmp_path))
    check(
        lambda *args: F.scaled_dot_product_attention(*args),
        lambda k: [heads(1, 1, 100 + 90 * k, 32) for _ in range(3)],
        dynamic=True,
    )
    (plan,) = (path.read_text() for path in tmp_path.glob("*.linalg.mlir"))
    assert not re.search(r"trace.alloc.*s0, s0", plan)


def test_caches_are_updated_in_place():
    def decode(x, position, *caches):
        for keys, values in zip(caches[::2], caches[1::2], strict=True):
            position += 1
            keys.index_copy_(2, position, x)
            values[:, :, position] = x * 2
            x = F.scaled_dot_product_attention(x, keys, values)
        return x

    def make_args(k):
        return random(1, 4, 1, 32), torch.tensor([k]), *(random(1, 4, 777, 32) for _ in range(4))

    check(decode, make_args)
    plan = llvmjit.explain(decode)(*make_args(0)).ir("linalg")
    assert not re.search(r"trace.alloc.*777, 32", plan)
