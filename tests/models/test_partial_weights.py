"""Weights that would load in part, or fail without a cause."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from models.errors import ModelError
from models.generators.causal_wan import CausalWan
from models.weights.read import open_weights
from models.weights.wan import wan_layout


def load(checkpoint):
    weights = open_weights(str(checkpoint))
    weights.require_fit(CausalWan(**weights.architecture))


@pytest.fixture
def wan(small_models):
    return shutil.copytree(small_models / "wan", Path("wan"))


def test_a_missing_last_block_is_named(wan):
    tensors = open_weights("wan").tensors
    Path("short").mkdir()
    save_file({n: t.clone() for n, t in tensors.items() if "blocks.1." not in n}, "short/model.safetensors")
    shutil.copy("wan/transformer/config.json", "short")
    with pytest.raises(ModelError, match=r"missing, such as blocks\.1\."):
        load("short")
    with torch.device("meta"):  # a bare file of the 1.3B model's width
        bare = CausalWan(num_layers=29, num_attention_heads=12, ffn_dim=8960).state_dict()
    assert wan_layout(bare, {}, "bare")[1]["num_layers"] == 30


@pytest.mark.parametrize("sign", ["transformer_2", "model_index.json"])
def test_two_experts_are_refused(wan, sign):
    (wan / "model_index.json").write_text(json.dumps({"transformer_2": [None, None]}))
    load(wan)
    if sign == "transformer_2":
        shutil.copytree(wan / "transformer", wan / sign)
    else:
        (wan / sign).write_text(json.dumps({"transformer_2": ["diffusers", "WanTransformer3DModel"]}, indent=2))
    with pytest.raises(ModelError, match="two experts"):
        load(wan)


def test_scaled_fp8_and_shards_without_an_index_name_their_cause(wan):
    save_file({"scaled_fp8": torch.zeros(1), "blocks.0.ffn.0.scale_weight": torch.ones(1)}, "fp8.safetensors")
    with pytest.raises(ModelError, match="scaled fp8"):
        load("fp8.safetensors")
    next(wan.glob("transformer/*.index.json")).unlink()
    for place in (wan, next(wan.glob("transformer/*.safetensors"))):
        with pytest.raises(ModelError, match="one shard of several"):
            load(place)
