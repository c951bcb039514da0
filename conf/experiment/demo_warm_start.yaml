# @package _global_
# Flow matching from random weights. Its result is the demo's initial student; `make warm-start` trains another like it.
defaults:
  - override /data: shapes
  - override /generator: small
  - override /codec: yuv
  - override /text_encoder: minilm
  - override /encoder: [pixels]
  - override /optimizer: muon

run: {native_bf16: true}
video: {frames: 8, height: 32, width: 32, fps: 16}
data: {shapes: 4800, held_out: 0.05}
generator:
  checkpoint: random
sampler: {levels: [1.0, 0.5], chunk_frames: 4}
loss: {enabled: false, landmarks: 1}
continuation: {space: latents, clips: 16, levels: uniform}
adapt: {when: never}
batch: {micro: 16, one_pass: true}
ema:
  decay: 0.99
optimizer: {lr: 3.0e-3, final_lr: 0.0, schedule: linear, warmup: 30, horizon: 4400, clip: 1.0}
train:
  updates: 4400
eval: {every: 400, videos: 96, previews: 6}
checkpoint:
  every: 400
precision: {generator: fp32, codec: fp32, encoders: fp32}
