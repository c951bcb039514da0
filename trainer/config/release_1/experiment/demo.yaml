# @package _global_
# A 1.2M-parameter student learns to draw moving shapes in one step a chunk, in minutes on a CPU.
defaults:
  - override /data: shapes
  - override /generator: small
  - override /codec: yuv
  - override /text_encoder: minilm
  - override /text_encoder@prompt_encoder: minilm_sentence
  - override /encoder: [dinov2, pixels, motion]
  - override /encoder@judge: [resnet50]
  - override /loss: nystrom

video: {frames: 8, height: 32, width: 32, fps: 16}
sampler: {levels: [1.0], chunk_frames: 4}
encoder:
  dinov2: {layers: [1, 3], frames: 2, size: 56}
judge:
  resnet50: {layers: [2], frames: 4, size: 32, pool: [4, 1, 1]}
loss: {references: independent, diagonal: false, bandwidth: 0.5, prompt_aware: true, prompt_bandwidth: 0.5}
batch: {population: 32, gradient: 16, reference: 128, micro: 32}
optimizer: {lr: 4.5e-4, final_lr: 5.0e-5, warmup: 2, horizon: 150, betas: [0.7, 0.9], clip: 1.0}
train:
  updates: 150
eval: {every: 50, videos: 256, previews: 6}
checkpoint:
  every: 25
precision: {generator: fp32, codec: fp32, encoders: fp32}
