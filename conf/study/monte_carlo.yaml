# @package _global_
# A reference minibatch alone.
defaults:
  - base

loss: {monte_carlo_share: 1.0}
