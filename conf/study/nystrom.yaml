# @package _global_
# Landmarks alone.
defaults:
  - base

loss: {monte_carlo_share: 0.0}
