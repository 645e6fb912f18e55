"""Third-party models are one graph under `llvmjit.compile`, and two as their sizes change."""

import pytest
import timm
import torch
import torchvision
import transformers

import llvmjit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ENCODER = {
    "vocab_size": 100,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "pad_token_id": 0,
}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
TEXT_MODELS = {
    **dict.fromkeys(
        "albert bert bloom deberta-v2 electra falcon gpt2 gpt_neox mpnet opt phi roberta".split(),
        ENCODER,
    ),
    **dict.fromkeys("gemma gemma2 llama mistral olmo phi3 qwen2 qwen3 starcoder2".split(), DECODER),
    "distilbert": {"vocab_size": 100, "dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 32},
    "t5": {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1},
    "bart": {"vocab_size": 100, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1},
}
TORCHVISION_MODELS = (
    "convnext_tiny mnasnet0_5 mobilenet_v2 regnet_y_400mf resnet18 shufflenet_v2_x0_5 "
    "squeezenet1_1 swin_t"
).split()
TIMM_MODELS = (
    "convnextv2_atto dla46_c edgenext_xx_small ghostnet_050 lcnet_035 mobilevit_xxs "
    "poolformer_s12 pvt_v2_b0"
).split()
TIMM_TRANSFORMERS = (
    "deit_tiny_distilled_patch16_224 eva02_tiny_patch14_224 pit_ti_224 vit_tiny_patch16_224 "
    "xcit_nano_12_p16_224"
).split()


@torch.no_grad()
def check_graph_counts(model, make_args):
    compiled = llvmjit.compile(model, fullgraph=True)
    counts = []
    for size in (2, 2, 3, 5):
        args = make_args(size)
        actual, expected = compiled(*args), model(*args)
        assert (actual - expected).norm() <= 1e-4 * expected.norm()
        counts.append((llvmjit.stats()["graphs"], llvmjit.stats()["graph_runs"]))
    assert counts == [(1, 0), (1, 1), (2, 1), (2, 2)]


def make_images(batch):
    return (torch.randn(batch, 3, 64, 64),)


@pytest.mark.parametrize("name", TORCHVISION_MODELS)
def test_torchvision(name):
    check_graph_counts(torchvision.models.get_model(name).eval(), make_images)


@pytest.mark.parametrize("name", TIMM_MODELS + TIMM_TRANSFORMERS)
def test_timm(name):
    sizes = {"img_size": 64} if name in TIMM_TRANSFORMERS else {}
    check_graph_counts(timm.create_model(name, **sizes).eval(), make_images)


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_transformers(name):
    config = transformers.AutoConfig.for_model(name, **TEXT_MODELS[name])
    model = transformers.AutoModel.from_config(config).eval()

    def encode(ids):
        extra = {"decoder_input_ids": ids[:, 2:]} if config.is_encoder_decoder else {}
        return model(input_ids=ids, **extra).last_hidden_state

    check_graph_counts(encode, lambda length: (torch.randint(3, 90, (2, 7 + length)),))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_generate_stops_recompiling_as_the_cache_grows(name):
    config = transformers.AutoConfig.for_model(name, **TEXT_MODELS[name])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    compiled = llvmjit.compile(model, fullgraph=True)
    graphs = []
    for count in (6, 25):
        prompt = torch.randint(3, 90, (1, 5))
        options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
        assert torch.equal(compiled.generate(prompt, **options), model.generate(prompt, **options))
        graphs.append(llvmjit.stats()["graphs"])
    assert graphs == [3, 3]
    assert llvmjit.stats()["graph_runs"] == 6 + 25 - 3
