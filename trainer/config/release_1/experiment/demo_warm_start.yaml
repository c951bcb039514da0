# @package _global_
# Flow matching from random weights. Its result is the demo's initial student; `make warm-start` rebuilds it.
defaults:
  - demo

generator:
  checkpoint: random
sampler:
  levels: [1.0, 0.75, 0.5, 0.25]
loss:
  enabled: false
continuation: {space: latents, clips: 24, levels: uniform}
ema:
  decay: 0.98
optimizer: {lr: 2.0e-3, final_lr: 4.0e-5, warmup: 50, horizon: 1500, betas: [0.9, 0.95], clip: 1.0}
train:
  updates: 1500
eval:
  every: 500
checkpoint:
  every: 500
