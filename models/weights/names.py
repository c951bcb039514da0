"""Between the original Wan parameter names and diffusers' names, which this project uses."""

import re
from collections.abc import Mapping

from torch import Tensor

WRAPPERS = {"module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod"}

TO_ORIGINAL = (
    (r"^condition_embedder\.time_embedder\.linear_1", "time_embedding.0"),
    (r"^condition_embedder\.time_embedder\.linear_2", "time_embedding.2"),
    (r"^condition_embedder\.text_embedder\.linear_1", "text_embedding.0"),
    (r"^condition_embedder\.text_embedder\.linear_2", "text_embedding.2"),
    (r"^condition_embedder\.time_proj", "time_projection.1"),
    (r"^scale_shift_table", "head.modulation"),
    (r"^proj_out", "head.head"),
    (r"\.scale_shift_table", ".modulation"),
    (r"\.attn1\.", ".self_attn."),
    (r"\.attn2\.", ".cross_attn."),
    (r"\.to_out\.0\.", ".o."),
    (r"\.to_([qkv])\.", r".\1."),
    (r"\.ffn\.net\.0\.proj", ".ffn.0"),
    (r"\.ffn\.net\.2", ".ffn.2"),
    (r"\.norm2\.", ".norm3."),
)


def unwrapped(name: str) -> str:
    """Without what DDP, FSDP, checkpointing, compilation and Self Forcing's wrapper add."""
    name = ".".join(part for part in name.split(".") if part not in WRAPPERS)
    return name.removeprefix("model.").removeprefix("diffusion_model.")


def to_diffusers(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    named = {unwrapped(name): tensor for name, tensor in weights.items()}
    if not any(".self_attn." in name for name in named):
        return named
    from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers

    return dict(convert_wan_transformer_to_diffusers(named))


def to_self_forcing(name: str) -> str:
    return f"model.{to_original(name)}"


def to_original(name: str) -> str:
    for pattern, replacement in TO_ORIGINAL:
        name = re.sub(pattern, replacement, name)
    return name
