"""Opening a language model runs no code from its folder, and asks the hub for no kernel."""

import json
import os

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models
from transformers.integrations import hub_kernels

import sumprod as sp
from sumprod.nn import Guide, open_language_model

SIZES = {"vocab_size": 3, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def kernel_requests(monkeypatch):
    """Stand in for the two functions through which transformers gets kernels from the hub."""
    requests = []

    def fetch(name, **_):
        requests.append(name)
        raise FileNotFoundError(name)

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", fetch, raising=False)
    monkeypatch.setattr(hub_kernels, "_kernels_kernelize", lambda *_, **__: requests.append("layers"), raising=False)
    return requests


def save(folder, kind="llama", **settings):
    config = transformers.AutoConfig.for_model(kind, bos_token_id=0, eos_token_id=0, num_key_value_heads=2, **SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    backend = Tokenizer(models.WordLevel({"<end>": 0, "a": 1, "b": 2}))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>").save_pretrained(folder)
    update(folder / "config.json", **settings)
    return model


def update(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def writes_a_text(folder):
    model, tokenizer = open_language_model(folder)
    guide = Guide.of(sp.structures.HMM.random(2, 3), tokenizer)
    return "b" in guide.generate(model, tokenizer, sp.logic.Keywords("b"), "a", 2)[0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"attn_implementation": "kernels-community/some-attention"},
        {"_attn_implementation": "kernels-community/some-attention"},
        {"attn_implementation": "flash_attention_2"},
        {"kind": "mixtral", "experts_implementation": "sonicmoe"},
    ],
    ids=str,
)
def test_no_kernel_is_requested(tmp_path, kernel_requests, settings):
    save(tmp_path, **settings)
    assert writes_a_text(tmp_path)
    assert kernel_requests == []


def test_the_stand_in_would_notice_a_request(tmp_path, kernel_requests):
    pytest.importorskip("kernels")
    save(tmp_path)
    transformers.AutoModelForCausalLM.from_pretrained(tmp_path, use_kernels=True)
    with pytest.raises(ValueError, match="some-attention"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="example/some-attention")
    assert kernel_requests == ["layers", "example/some-attention"]


@pytest.mark.parametrize(
    "settings",
    [
        {"quantization_config": {"quant_method": "fp8"}},
        {"num_hidden_layers": 1, "per_layer_config": {"0": {"_attn_implementation": "flash_attention_2"}}},
    ],
    ids=["quantized", "for one layer"],
)
def test_a_model_that_needs_kernels_is_refused(tmp_path, kernel_requests, settings):
    save(tmp_path, **settings)
    with pytest.raises(sp.InputError, match="fetch and run code from the hub"):
        open_language_model(tmp_path)
    assert kernel_requests == []


def test_code_in_the_folder_is_not_run(tmp_path):
    trace = tmp_path / "ran"
    save(tmp_path, auto_map={"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"})
    update(tmp_path / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "custom.Tokenizer"]})
    (tmp_path / "custom_generate").mkdir()
    for name in ("custom.py", "custom_generate/generate.py"):
        (tmp_path / name).write_text(f"open({str(trace)!r}, 'w').close()")
    assert writes_a_text(tmp_path)
    update(tmp_path / "config.json", model_type="only-in-the-folder")
    with pytest.raises(sp.InputError, match="custom code"):
        open_language_model(tmp_path)
    assert not trace.exists()


def test_pickled_weights_may_hold_only_tensors(tmp_path):
    trace = tmp_path / "ran"

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(trace),)

    weights = save(tmp_path).state_dict()
    (tmp_path / "model.safetensors").unlink()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    assert writes_a_text(tmp_path)
    torch.save({**weights, "extra": MakesAFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(sp.InputError, match="more than tensors"):
        open_language_model(tmp_path)
    assert not trace.exists()
