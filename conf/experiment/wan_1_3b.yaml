# @package _global_
# Elastic Forcing (arXiv 2609.35491) on Wan2.1 1.3B. The other settings are the defaults of their groups.
defaults:
  - override /encoder@judge: [resnet50]

judge:
  resnet50: {optional: true}
sampler:
  context_sigma: 0.00498
encoder:
  dinov3:
    weight: 10.0
memory:
  keep_pixels: true
