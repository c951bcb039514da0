# @package _global_
# The demo's student learns to start from a picture, and keeps making videos from text alone.
defaults:
  - demo

picture:
  share: 0.5
adapt:
  when: always
  updates: 300
  optimizer: {lr: 1.0e-3}
optimizer:
  horizon: 60
eval:
  videos: 256
