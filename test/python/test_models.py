"""Pretrained models, unmodified, give eager's answers with nothing left uncompiled."""

import pytest
import torch
from harness import assert_same

import llvmjit

transformers = pytest.importorskip("transformers")

SENTENCES = [
    "A compiler turns programs into machine code.",
    "Rain again.",
    "The quick brown fox jumps over the lazy dog, and then it takes a long nap in the sun.",
    "Where is the nearest station?",
    "Tensors have sizes, strides and a dtype.",
]


def download(load, name, **options):
    try:
        return load(name, **options)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def test_distilgpt2_generates_the_same_text():
    name = "distilbert/distilgpt2"
    tokenizer = download(transformers.AutoTokenizer.from_pretrained, name)
    model = download(transformers.AutoModelForCausalLM.from_pretrained, name)

    def generate(prompt):
        output = model.generate(
            **tokenizer(prompt, return_tensors="pt"),
            max_new_tokens=8,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return output.sequences, output.logits

    expected = [generate(prompt) for prompt in SENTENCES[:3]]
    model.forward = torch.compile(model.forward, backend="llvmjit")
    assert_same([generate(prompt) for prompt in SENTENCES[:2]], expected[:2], atol=1e-3)
    before = llvmjit.stats()
    assert_same(generate(SENTENCES[2]), expected[2], atol=1e-3)
    after = llvmjit.stats()
    assert after["graphs"] == before["graphs"]
    assert after["graph_runs"] >= before["graph_runs"] + 8
    assert after["fallbacks"] == 0


@torch.no_grad()
def test_minilm_embeds_sentences_of_changing_length():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = download(transformers.AutoTokenizer.from_pretrained, name)
    model = download(transformers.AutoModel.from_pretrained, name)
    compiled = torch.compile(model, backend="llvmjit")
    for first in range(len(SENTENCES)):
        batch = [SENTENCES[first], "Yes."]
        tokens = tokenizer(batch, padding=True, return_tensors="pt")
        assert_same(dict(compiled(**tokens)), dict(model(**tokens)), atol=1e-4)
    stats = llvmjit.stats()
    # One graph for the first length, and one for all the others.
    assert (stats["graphs"], stats["graph_runs"], stats["fallbacks"]) == (2, 3, 0)


@torch.no_grad()
def test_resnet18_classifies_alike():
    timm = pytest.importorskip("timm")
    model = download(timm.create_model, "resnet18.a1_in1k", pretrained=True).eval()
    compiled = torch.compile(model, backend="llvmjit")
    for _ in range(3):
        images = torch.randn(2, 3, 224, 224)
        assert_same(compiled(images), model(images), atol=1e-4)
    stats = llvmjit.stats()
    assert (stats["graphs"], stats["graph_runs"], stats["fallbacks"]) == (1, 2, 0)
    assert stats["library_ops"] == {}
