import json
import math

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan
from safetensors.torch import load_file, save_file

from models.codecs.tiny import TinyDecoder, TinyDecoder22, published_layers
from models.codecs.wan_vae import Wan22VAE, WanVAE
from models.codecs.yuv import YUVCodec
from models.errors import ModelError
from tests.helpers import CPU
from tests.small_models import WAN22_VAE
from trainer.runtime.meters import peak_tensor_bytes


def vae(gradient):
    return WanVAE("random", gradient, {"base_dim": 3, "num_res_blocks": 1})


def autograd(decode, latents, cotangent):
    latents = latents.clone().requires_grad_()
    return torch.autograd.grad(decode(latents), latents, cotangent)[0]


@pytest.mark.parametrize(("kind", "sizes"), [(WanVAE, {"base_dim": 3, "num_res_blocks": 1}), (Wan22VAE, WAN22_VAE)])
def test_wan_vae_and_its_exact_gradient_equal_diffusers(tmp_path, kind, sizes):
    oracle = AutoencoderKLWan(**sizes).requires_grad_(False)
    for name, weight in oracle.named_parameters():
        if name.endswith("gamma"):
            weight.uniform_(0.5, 1.5)
    oracle.save_pretrained(tmp_path / "vae")
    oracle.double()
    codec, latents = kind(str(tmp_path), "exact").double(), torch.randn(2, oracle.config.z_dim, 5, 2, 2).double()

    def decode(z):
        return (oracle.decode(z * codec.deviation + codec.mean).sample + 1) / 2

    pixels = codec.decode(latents)
    assert pixels.shape == (2, 3, 17, 2 * kind.space_stride, 2 * kind.space_stride)
    torch.testing.assert_close(pixels, decode(latents), atol=1e-6, rtol=0)
    cotangent = torch.randn_like(pixels)
    torch.testing.assert_close(
        codec.pull_back(latents, cotangent), autograd(decode, latents, cotangent), atol=1e-5, rtol=1e-5
    )
    wanted = (oracle.encode(2 * pixels - 1).latent_dist.mean - codec.mean) / codec.deviation
    torch.testing.assert_close(codec.encode(pixels), wanted)


def test_truncated_gradient_gives_each_latent_only_its_own_frames():
    latents, cotangent = torch.randn(1, 16, 3, 2, 2).double(), torch.randn(1, 3, 9, 16, 16).double()
    codec = vae("truncated").double()
    found = codec.pull_back(latents, cotangent)
    for index, frames in enumerate((slice(0, 1), slice(1, 5), slice(5, 9))):
        own = torch.zeros_like(cotangent)
        own[:, :, frames] = cotangent[:, :, frames]
        torch.testing.assert_close(found[:, :, index], autograd(codec.decode, latents, own)[:, :, index])
    assert not torch.allclose(found, autograd(codec.decode, latents, cotangent))


@pytest.mark.parametrize(("gradient", "growth"), [("truncated", 1.05), ("exact", 1.4)])
def test_backward_memory_is_nearly_flat_in_video_length(gradient, growth):
    def peak(frames):
        latents, cotangent = torch.randn(1, 16, frames, 4, 4), torch.randn(1, 3, 4 * frames - 3, 32, 32)
        return peak_tensor_bytes(lambda: codec.pull_back(latents, cotangent), CPU)

    codec = vae(gradient)
    assert peak(16) < growth * peak(4)


def test_tiny_decoder_matches_taehv(fixtures, tmp_path):
    random, weights = np.random.RandomState(0), {}
    for name, shape in json.loads((fixtures / "tiny_decoder/shapes.json").read_text()).items():
        scale = 0.1 if len(shape) == 1 else 0.8 / math.sqrt(math.prod(shape[1:]))
        weights[name] = torch.tensor(random.standard_normal(shape) * scale).float()
    weights["decoder.22.bias"].fill_(0.5)
    # As published: with an encoder, and with more output channels than this layer needs.
    weights["encoder.0.weight"] = torch.zeros(1)
    weights["decoder.7.conv.weight"] = torch.cat((torch.ones(256, 256, 1, 1), weights["decoder.7.conv.weight"]))
    save_file(weights, tmp_path / "taew2_1.safetensors")
    data = load_file(fixtures / "tiny_decoder/decode.safetensors")
    found = TinyDecoder(str(tmp_path)).decode(data["latent"].transpose(1, 2))
    torch.testing.assert_close(found.transpose(1, 2), data["video"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("published", "folded"), [(6, 6), (12, 10), (18, 14)])
def test_each_folded_upsampling_equals_the_three_published_layers(published, folded):
    layers, layer = published_layers(4)[published : published + 3], TinyDecoder("random", width=4).decoder[folded]
    frames = torch.randn(2, len(layer.weight), 3, 5)
    torch.testing.assert_close(layer(frames), layers(frames))


@pytest.mark.parametrize("make", [lambda: TinyDecoder("random", width=4), YUVCodec])
def test_pull_back_equals_autograd_and_streaming_equals_decoding(make):
    codec = make().double()
    latents = torch.randn(2, codec.channels, 3, 2, 2).double()
    pixels = codec.decode(latents)
    cotangent = torch.randn_like(pixels)
    wanted = autograd(codec.decode, latents, cotangent)
    assert wanted.abs().max() > 0
    torch.testing.assert_close(codec.pull_back(latents, cotangent), wanted, rtol=1e-9, atol=1e-15)
    torch.testing.assert_close(torch.cat(list(codec.stream(latents.split(2, 2))), 2), pixels)


def test_yuv_is_lossless_where_colour_is_flat_within_a_block():
    pixels = torch.rand(1, 3, 2, 4, 4).repeat_interleave(2, 3).repeat_interleave(2, 4)
    torch.testing.assert_close(YUVCodec().decode(YUVCodec().encode(pixels)), pixels)


def test_a_wrong_file_is_no_tiny_decoder(tmp_path):
    save_file({"decoder.1.bias": torch.zeros(3)}, tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match="is not the taew2_1"):
        TinyDecoder(str(tmp_path / "other.safetensors"))


@pytest.mark.parametrize("name", ["vae", "tiny"])
def test_a_window_after_its_lead_is_that_part_of_the_whole_video(name):
    codec = (WanVAE("random", "exact", {"base_dim": 2}) if name == "vae" else TinyDecoder("random", width=4)).double()
    if name == "tiny":
        codec.decoder[-1].bias.fill_(0.5)  # away from the clamp
    latents = torch.randn(1, 16, codec.memory + 5, 1, 1).double()
    lead, window = latents[:, :, 2:-3], latents[:, :, -3:]
    pixels = codec.decode(window, lead)
    assert torch.equal(pixels, codec.decode(latents)[:, :, -9:])
    assert not torch.equal(pixels, codec.decode(window))
    cotangent = torch.randn_like(pixels)
    wanted = autograd(lambda own: codec.decode(torch.cat((lead, own), 2))[:, :, -9:], window, cotangent)
    torch.testing.assert_close(codec.pull_back(window, cotangent, lead=lead), wanted)


def test_the_5b_tiny_decoder_unfolds_rows_then_columns(tmp_path):
    weights = {name: 0 * w for name, w in published_layers(4, 48, 2).state_dict(prefix="decoder.").items()}
    weights["decoder.22.bias"] = torch.arange(12) / 12
    save_file(weights, tmp_path / "taew2_2.safetensors")
    pixels = TinyDecoder22(str(tmp_path), width=4).decode(torch.randn(1, 48, 2, 1, 1))
    assert pixels.shape == (1, 3, 5, 16, 16)
    torch.testing.assert_close(pixels[0, :, 0, :2, :2], torch.arange(12).view(3, 2, 2) / 12)


@pytest.mark.parametrize("kind", [TinyDecoder, TinyDecoder22])
@pytest.mark.parametrize("width", [2, 64])
def test_a_random_tiny_decoder_tells_latents_apart_in_bf16(kind, width):
    """Benchmarks run on it, and identical videos would give them a bandwidth of 0."""
    latents = torch.randn(2, kind.channels, 2, 3, 3, generator=torch.Generator().manual_seed(0))
    first, second = kind("random", width=width).bfloat16().decode(latents)
    assert (first - second).abs().mean() > 0.02
