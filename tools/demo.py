"""Search a few sentences by meaning, with an encoder compiled by llvmjit, and compare to eager."""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import Tensor, nn

import llvmjit

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "What makes a program run faster?"
CANDIDATES = [
    "The cat sleeps on the warm windowsill.",
    "A compiler fuses loops to save time.",
    "Bread needs flour, water and salt.",
]
TOLERANCE = 1e-4

Inputs = tuple[Tensor, Tensor]


class SentenceEncoder(nn.Module):
    """Maps token ids and their padding mask to one unit vector per sentence."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.transformer(input_ids=ids, attention_mask=mask).last_hidden_state
        return nn.functional.normalize((states * mask[..., None]).sum(1), dim=-1)


def load_pretrained(sentences: list[str], *, download: bool) -> tuple[nn.Module, Inputs]:
    if download:
        # `from_pretrained` retries an unreachable hub for minutes; this asks once.
        url = huggingface_hub.hf_hub_url(MODEL, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=10)
        print(f"Downloading {MODEL} (90 MB)", flush=True)
    model = transformers.AutoModel.from_pretrained(MODEL, local_files_only=not download)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=not download)
    tokens = tokenizer(sentences, padding=True, return_tensors="pt")
    return model, (tokens["input_ids"], tokens["attention_mask"])


def build_untrained(sentences: list[str]) -> tuple[nn.Module, Inputs]:
    """Return a model of the same shape with random weights, which reads bytes as tokens."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=256, hidden_size=384, num_hidden_layers=6, intermediate_size=1536
    )
    rows = [torch.tensor(list(sentence.encode())) for sentence in sentences]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return transformers.BertModel(config), (ids, (ids != 0).long())


def load(sentences: list[str]) -> tuple[nn.Module, Inputs]:
    for download in (False, True):
        try:
            loaded = load_pretrained(sentences, download=download)
        # The hub client's network errors share no base class, and change between its releases.
        except Exception as error:
            reason = type(error).__name__
        else:
            print(f"Model:       {MODEL}")
            return loaded
    print(f"Offline:     could not fetch {MODEL} ({reason})")
    print("Model:       built-in, with random weights, so its answer means nothing")
    return build_untrained(sentences)


def time_call(encode: Callable[..., Tensor], inputs: Inputs) -> float:
    start = time.perf_counter()
    encode(*inputs)
    return time.perf_counter() - start


def compare(eager: nn.Module, compile_model: Callable[[nn.Module], Any], inputs: Inputs) -> None:
    llvmjit.reset()
    start = time.perf_counter()
    compiled = compile_model(eager)
    # The first call runs eagerly while it is recorded; native code starts with the second.
    compiled(*inputs)
    actual = compiled(*inputs)
    compile_time = time.perf_counter() - start
    difference = float((actual - eager(*inputs)).abs().max())
    print(f"Answer:      {CANDIDATES[int((actual[1:] @ actual[0]).argmax())]}")
    print(f"Difference:  {difference:.1e} from eager, at most")
    print(f"Compile:     {compile_time:.2f} s for the first two calls")

    rounds = [(time_call(eager, inputs), time_call(compiled, inputs)) for _ in range(50)]
    before, after = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    print(f"Speed-up:    {before / after:.2f}x (eager {before:.2f} ms, llvmjit {after:.2f} ms)")
    stats = llvmjit.stats()
    names = ("graphs", "kernels", "graph_runs", "cache_hits", "fallbacks")
    print("Stats:      ", ", ".join(f"{name} {stats[name]}" for name in names))
    if not difference < TOLERANCE:
        sys.exit(f"The compiled model differs from eager by more than {TOLERANCE}.")


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    transformer, inputs = load([QUESTION, *CANDIDATES])
    eager = SentenceEncoder(transformer).eval()
    expected = eager(*inputs)
    similarity, closest = (expected[1:] @ expected[0]).max(0)
    print(f"Question:    {QUESTION}")
    print(f"Eager:       {CANDIDATES[int(closest)]} (similarity {similarity:.2f})")

    print("\nllvmjit.compile(model)")
    compare(eager, llvmjit.compile, inputs)
    print('\ntorch.compile(model, backend="llvmjit")')
    compare(eager, functools.partial(torch.compile, backend="llvmjit"), inputs)


if __name__ == "__main__":
    main()
