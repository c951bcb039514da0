# @package _global_
# Elastic Forcing without DINOv3, which its authors score higher. It needs no gated weights.
defaults:
  - wan_1_3b
  - override /encoder: [vjepa2, videomae_v2]

match:
  updates: 100
