# @package _global_
# From clips of 8 frames, the demo's student learns to keep a shape bouncing for 96.
defaults:
  - demo

data:
  bounce: true
sampler:
  window: 8
  first_chunk_levels: [1.0, 0.7, 0.4, 0.15]  # few windows hold the first chunk, so it learns least
long:
  frames: 32
adapt:
  when: always
  updates: 300
optimizer:
  lr: 2.0e-4
  final_lr: 2.0e-5
  horizon: 80
eval: {frames: 96, videos: 96, metric: last/mmd}
