# @package _global_
# Every part of the trainer in seconds, on untrained networks and with no download.
defaults:
  - override /data: shapes
  - override /generator: small
  - override /codec: yuv
  - override /text_encoder: untrained
  - override /text_encoder@prompt_encoder: untrained
  - override /encoder: [pixels, motion]

video: {frames: 4, height: 16, width: 16, fps: 8}
data: {shapes: 24, held_out: 0.25, clips_per_video: 8, curate: false}
generator:
  checkpoint: random
  architecture: {num_layers: 2, num_attention_heads: 2, attention_head_dim: 16, ffn_dim: 32, text_dim: 16, freq_dim: 16}
prompt_encoder:
  _target_: models.text.transformer.SentenceEncoder
sampler: {levels: [1.0, 0.5], chunk_frames: 2}
encoder:
  pixels: {size: 4}
  motion: {size: 4}
adapt:
  when: never
match:
  updates: null
loss:
  references: independent
continuation:
  clips: 4
batch: {population: 8, gradient: 4, exit_groups: 1, micro: 2}
optimizer: {lr: 1.0e-3, horizon: 10}
train:
  updates: 4
eval: {every: 2, videos: 8, previews: 2}
checkpoint:
  every: 2
precision: {generator: fp32, codec: fp32, encoders: fp32}
run:
  threads: 1
