# @package _global_
# From random weights, with continuation alignment.
defaults:
  - base

generator: {checkpoint: random}
continuation: {space: latents, levels: uniform}
optimizer: {lr: 2.0e-3}
train: {updates: 35}
