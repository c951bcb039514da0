# @package _global_
# Nystrom, a narrower prompt kernel, two DINOv2 layers and a faster optimizer.
defaults:
  - base

encoder:
  dinov2: {layers: [1, 3]}
loss: {monte_carlo_share: 0.0, prompt_bandwidth: 0.5}
optimizer: {lr: 4.5e-4, final_lr: 2.0e-4, warmup: 2, betas: [0.7, 0.9]}
