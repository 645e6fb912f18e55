"""The timed programs. Adding a workload is adding one decorated function.

That function returns the program and a function that draws random arguments for it. Weights are
random too, so nothing is downloaded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, rand, randint, randn

Arguments = tuple[Tensor, ...]
Program = tuple[Callable[..., Any], Callable[[], Arguments]]
Builder = Callable[[], Program]


@dataclass(frozen=True)
class Workload:
    group: str
    build: Builder
    #: Whether each draw has other sizes.
    dynamic: bool


WORKLOADS: dict[str, Workload] = {}


def workload(group: str, *, dynamic: bool = False) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        WORKLOADS[build.__name__] = Workload(group, build, dynamic)
        return build

    return register


# overhead: so little arithmetic that the cost is the call itself


@workload("overhead")
def tiny_lerp() -> Program:
    return (lambda a, b, t: a + t * (b - a)), lambda: (randn(12), randn(12), rand(12))


@workload("overhead")
def tiny_gated_mlp() -> Program:
    net = nn.Sequential(nn.Linear(24, 96), nn.GLU(), nn.LayerNorm(48), nn.Linear(48, 4))
    return net.eval(), lambda: (randn(2, 24),)


# fusion: bound by memory traffic or by transcendental functions


@workload("fusion")
def swiglu_bf16() -> Program:
    def run(x: Tensor) -> Tensor:
        gate, value = x.chunk(2, -1)
        return F.silu(gate) * value

    return run, lambda: (randn(768, 5632, dtype=torch.bfloat16),)


@workload("fusion")
def mish_small() -> Program:
    """Fits in the L2 cache, where starting threads may cost more than it saves."""

    def run(x: Tensor, scale: Tensor) -> Tensor:
        return x * torch.tanh(F.softplus(x * scale))

    return run, lambda: (randn(61, 259), randn(259))


@workload("fusion")
def adam_update() -> Program:
    def run(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> Arguments:
        mean = 0.9 * mean + 0.1 * grad
        square = 0.999 * square + 0.001 * grad * grad
        return weight - 0.01 * mean / (square.sqrt() + 1e-8), mean, square

    size = 3_000_017
    return run, lambda: (randn(size), randn(size), randn(size), rand(size))


@workload("fusion")
def haversine_f64() -> Program:
    def run(lat: Tensor, lon: Tensor) -> Tensor:
        north, east = (torch.sin((x[:, None] - x) / 2) ** 2 for x in (lat, lon))
        return 12742 * torch.asin(torch.sqrt(north + lat.cos()[:, None] * lat.cos() * east))

    return run, lambda: (rand(701, dtype=torch.float64), rand(701, dtype=torch.float64))


@workload("fusion")
def standardize_columns() -> Program:
    def run(x: Tensor) -> Tensor:
        return ((x - x.mean(0)) / x.std(0)).clamp(-3, 3)

    return run, lambda: (randn(10_007, 301),)


@workload("fusion")
def focal_loss() -> Program:
    """A reduction to one number."""

    def run(logits: Tensor, labels: Tensor) -> Tensor:
        loss = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return ((labels - logits.sigmoid()) ** 2 * loss).mean()

    return run, lambda: (randn(25_000, 91), rand(25_000, 91).round())


@workload("fusion")
def entropy_short_rows() -> Program:
    """Rows shorter than a vector register."""

    def run(logits: Tensor) -> Tensor:
        log_p = logits.log_softmax(-1)
        return -(log_p.exp() * log_p).sum(-1)

    return run, lambda: (randn(120_000, 7),)


@workload("fusion")
def symmetrize() -> Program:
    return (lambda a: torch.relu(0.5 * (a + a.T))), lambda: (randn(1531, 1531),)


@workload("fusion")
def split_heads() -> Program:
    def run(x: Tensor, bias: Tensor) -> Tensor:
        return ((x + bias) * 0.1).unflatten(-1, (3, 10, 80)).permute(2, 0, 3, 1, 4).contiguous()

    return run, lambda: (randn(6, 197, 2400), randn(2400))


@workload("fusion")
def embedding_norm() -> Program:
    words, positions, norm = nn.Embedding(20_000, 512), nn.Embedding(384, 512), nn.LayerNorm(512)

    def run(ids: Tensor) -> Tensor:
        return norm(words(ids) + positions(torch.arange(ids.shape[1])))

    return run, lambda: (randint(20_000, (8, 384)),)


@workload("fusion")
def norm_relu_pool() -> Program:
    net = nn.Sequential(nn.BatchNorm2d(48), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1))
    return net.eval(), lambda: (randn(4, 48, 113, 113),)


@workload("fusion")
def resize_normalize() -> Program:
    def run(image: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        resized = F.interpolate(image / 255, size=(384, 512), mode="bilinear")
        return (resized - mean) / std

    def draw() -> Arguments:
        image = randint(256, (4, 3, 480, 640), dtype=torch.uint8)
        return image, rand(3, 1, 1), rand(3, 1, 1) + 0.5

    return run, draw


@workload("fusion")
def group_norm_silu() -> Program:
    return nn.Sequential(nn.GroupNorm(32, 320), nn.SiLU()), lambda: (randn(2, 320, 56, 56),)


@workload("fusion")
def excite_channels_last() -> Program:
    def run(x: Tensor, skip: Tensor) -> Tensor:
        return F.hardswish(x * x.mean((2, 3), keepdim=True).sigmoid() + skip)

    def draw() -> Arguments:
        return tuple(randn(8, 120, 45, 45).to(memory_format=torch.channels_last) for _ in range(2))

    return run, draw


@workload("fusion", dynamic=True)
def capped_softmax_dynamic() -> Program:
    def draw() -> Arguments:
        length = int(randint(100, 400, ()))
        return randn(16, length, length), randn(length)

    return (lambda scores, bias: (30 * torch.tanh(scores / 30) + bias).softmax(-1)), draw


# models: inference through third-party code


def _image_model(name: str, batch: int) -> Program:
    # These libraries take seconds to import, which the other groups need not pay.
    import torchvision

    return torchvision.models.get_model(name).eval(), lambda: (randn(batch, 3, 224, 224),)


def _text_model(kind: str, shape: tuple[int, int], **settings: Any) -> Program:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModel.from_config(config).eval()
    return (lambda ids: model(ids).last_hidden_state), lambda: (randint(config.vocab_size, shape),)


@workload("models")
def resnet34() -> Program:
    return _image_model("resnet34", batch=2)


@workload("models")
def mobilenet_v2() -> Program:
    return _image_model("mobilenet_v2", batch=1)


@workload("models")
def convnext_tiny() -> Program:
    return _image_model("convnext_tiny", batch=1)


@workload("models")
def distilbert() -> Program:
    return _text_model("distilbert", (2, 48))


@workload("models")
def qwen2_prefill() -> Program:
    return _text_model(
        "qwen2",
        (1, 96),
        vocab_size=8000,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=8,
        num_attention_heads=8,
        num_key_value_heads=2,
        use_cache=False,
    )


@workload("models")
def opt_token() -> Program:
    return _text_model("opt", (1, 1), num_hidden_layers=6, use_cache=False)
