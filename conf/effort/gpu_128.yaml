# @package _global_
# Sized by arithmetic for one GPU. It has never run on one.
video: {height: 128, width: 128}
data: {windows: 8000}
codec: {width: 96, steps: 40000, batch: 64}
generator:
  architecture: {num_layers: 8, num_attention_heads: 12, ffn_dim: 1024}
objective:
  first_frames: {chunks: 128}
  conditional: {pasts: 64}
adapt: {updates: 14000, optimizer: {lr: 3.0e-3, final_lr: 5.0e-4}}
stage: {conditional: {updates: 1500, optimizer: {lr: 1.0e-3}}}
match: {updates: 600}
optimizer: {lr: 1.0e-3}
batch: {population: 128, micro: 256, micro_decode: 64}
checkpoint: {every: 1000}
precision: {generator: bf16}
