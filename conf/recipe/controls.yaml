# @package _global_
# For footage with controls. They say how much should move, and they lead away from the first frame.
defaults:
  - transformer
  - small_patches
  - override /encoder: [dinov2, motion]

video: {fps: 24}          # a key acts from one frame to the next, so fewer are skipped
sampler: {window: 3}
long: {frames: 40}
objective:
  frames: {first_share: 0.25}
  first_frames: {chunks: 16}
  conditional: {chunks: 5}
adapt: {updates: 1600}
match: {objectives: [matching, conditional, first_frames]}
