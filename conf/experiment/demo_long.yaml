# @package _global_
# From clips of 8 frames, the demo's student learns to keep a shape bouncing for 96.
defaults:
  - demo

data:
  bounce: true
sampler:
  window: 8
long:
  frames: 48
adapt:
  when: always
  updates: 400
optimizer:
  horizon: 60
eval: {frames: 96, videos: 96, metric: last/mmd}
