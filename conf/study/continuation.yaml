# @package _global_
# With continuation alignment on latents.
defaults:
  - base

continuation: {space: latents}
train: {updates: 35}
