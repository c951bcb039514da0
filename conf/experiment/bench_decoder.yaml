# @package _global_
# For scripts.benchmark: the same with a narrow Wan VAE, which takes about its real share of the time.
defaults:
  - bench_generator
  - override /codec: wan_vae

video: {frames: 81, height: 48, width: 48}
generator:
  architecture: {num_attention_heads: 6, ffn_dim: 1536, in_channels: 16, out_channels: 16, patch_size: [1, 1, 1]}
codec:
  model: random
  architecture: {base_dim: 3}
memory:
  keep_pixels: true
