# @package _global_
# The release's settings with the tuned layers and rates, to tell their share of the gain from the loss's.
defaults:
  - published

encoder:
  dinov2: {layers: [1, 3]}
optimizer: {lr: 4.5e-4, final_lr: 2.0e-4, warmup: 2}
