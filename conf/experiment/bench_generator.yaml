# @package _global_
# For scripts.benchmark: 4 steps and 7 chunks, at a CPU's size, with nearly all the time in the generator.
defaults:
  - smoke

video: {frames: 21, height: 32, width: 32}
generator:
  architecture: {num_layers: 6, num_attention_heads: 4, attention_head_dim: 64, ffn_dim: 1024, patch_size: [1, 2, 2]}
sampler: {levels: [1.0, 0.75, 0.5, 0.25], chunk_frames: 3}
batch: {population: 8, gradient: 4, exit_groups: null, micro: 1}
optimizer:
  lr: 1.0e-6
