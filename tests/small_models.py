"""Small random models, saved in the layouts of the published ones."""

import json
import shutil

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanTransformer3DModel
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

from models.lpips import vgg_features

WAN = {
    "num_layers": 2,
    "num_attention_heads": 2,
    "attention_head_dim": 12,
    "ffn_dim": 32,
    "text_dim": 16,
    "freq_dim": 16,
}
WAN22_VAE = {"base_dim": 4, "decoder_base_dim": 8, "z_dim": 48, "num_res_blocks": 1, "is_residual": True}
WAN22_VAE |= {"in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
WAN22_VAE |= {"latents_mean": [n / 48 for n in range(48)], "latents_std": [0.5 + n / 48 for n in range(48)]}
PIPELINE = {
    "_class_name": "WanPipeline",
    "scheduler": ["diffusers", "UniPCMultistepScheduler"],
    "text_encoder": ["transformers", "UMT5EncoderModel"],
    "tokenizer": ["transformers", "PreTrainedTokenizerFast"],
    "transformer": ["diffusers", "WanTransformer3DModel"],
    "vae": ["diffusers", "AutoencoderKLWan"],
}
VIT = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}


def save_tokenizer(folder):
    words = "<pad> </s> <unk> a red green blue yellow circle square triangle moving left right up down".split()  # noqa: SIM905
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>").save_pretrained(folder)


def save_videomae(folder, width=24, depth=3):
    shapes = {"patch_embed.proj.weight": (width, 3, 2, 16, 16), "patch_embed.proj.bias": (width,)}
    for block in range(depth):
        own = {"attn.qkv.weight": (3 * width, width), "attn.q_bias": (width,), "attn.v_bias": (width,)}
        own |= {f"norm{n}.{kind}": (width,) for n in (1, 2) for kind in ("weight", "bias")}
        for name, shape in {"attn.proj": (width, width), "mlp.fc1": (48, width), "mlp.fc2": (width, 48)}.items():
            own |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        shapes |= {f"blocks.{block}.{name}": shape for name, shape in own.items()}
    folder.mkdir()
    save_file(
        {f"model.{name}": 0.1 * torch.randn(shape) for name, shape in shapes.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(
        json.dumps({"model_config": {"num_heads": 2}, "auto_map": {"AutoModel": "x.Y"}})
    )


def save_vgg(folder):
    generator, weights = torch.Generator().manual_seed(0), {}
    with torch.device("meta"):
        shapes = vgg_features().state_dict()
    for name, weight in shapes.items():
        values = torch.rand(weight.shape, generator=generator) - 0.5
        weights[f"features.{name}"] = (5 * values / weight[0].numel() ** 0.5 if weight.ndim > 1 else values).half()
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")


def save_all(root):
    torch.manual_seed(0)
    wan = root / "wan"
    WanTransformer3DModel(**WAN).save_pretrained(wan / "transformer", max_shard_size="30KB")
    AutoencoderKLWan(base_dim=3, num_res_blocks=1).save_pretrained(wan / "vae")
    text = UMT5Config(vocab_size=16, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    UMT5EncoderModel(text).save_pretrained(wan / "text_encoder")
    save_tokenizer(wan / "tokenizer")
    (wan / "model_index.json").write_text(json.dumps(PIPELINE))
    UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True).save_pretrained(wan / "scheduler")
    five = shutil.copytree(wan, root / "wan_5b", ignore=shutil.ignore_patterns("transformer", "vae"))
    WanTransformer3DModel(**WAN, in_channels=48, out_channels=48).save_pretrained(five / "transformer")
    AutoencoderKLWan(**WAN22_VAE).save_pretrained(five / "vae")
    configs = {
        "dinov3": AutoConfig.for_model("dinov3_vit", **VIT, intermediate_size=32, num_register_tokens=2),
        "dinov2": AutoConfig.for_model("dinov2", **VIT, patch_size=16),
        "vjepa2": AutoConfig.for_model(
            "vjepa2", **VIT, pred_hidden_size=24, pred_num_hidden_layers=1, pred_num_attention_heads=2
        ),
        "resnet50": AutoConfig.for_model("resnet", embedding_size=8, hidden_sizes=[8, 16, 16], depths=[1, 1, 1]),
        "siglip2": AutoConfig.for_model(
            "siglip",
            text_config={**VIT, "intermediate_size": 32, "vocab_size": 16, "bos_token_id": None, "eos_token_id": 1},
            vision_config={**VIT, "intermediate_size": 32, "image_size": 32},
        ),
    }
    configs["bert"] = AutoConfig.for_model("bert", **VIT, intermediate_size=32, vocab_size=16)
    for name, config in configs.items():
        AutoModel.from_config(config).save_pretrained(root / name)
    save_tokenizer(root / "siglip2")
    save_tokenizer(root / "bert")
    save_videomae(root / "videomae_v2")
    save_vgg(root / "vgg16")
    return root


def encoder_overrides(root, name):
    """Only sizes and paths."""
    sizes = {
        "dinov3": "layers:[3],frames:4,size:32,pool:[2,2,2],landmarks:4",
        "dinov2": "layers:[1,3],frames:2,size:32",
        "vjepa2": "layers:[2],frames:4,short_side:36,size:32,landmarks:4",
        "videomae_v2": "layers:[2],clips:2,frames:4,size:32,tokens:3,landmarks:4",
        "resnet50": "layers:[2],frames:2,size:32",
        "wan_latent": "layers:[1],tokens:5,landmarks:4",
        "fvd": "layers:[2],frames:4,size:32",
        "jedi": "layers:[2],frames:4,size:32,short_side:32",
    }
    folder = {"wan_latent": "wan", "fvd": "videomae_v2", "jedi": "vjepa2"}.get(name, name)
    if name not in sizes:
        return []
    tokens = ["encoder.vjepa2.tokens=5"] if name == "vjepa2" else []
    return [f"encoder.{name}={{{sizes[name]}}}", f"encoder.{name}.model={root / folder}", *tokens]
