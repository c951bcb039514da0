# @package _global_
# The demo's task in 40 updates, as a centre for ablations. Each of the other files changes one thing about it.
encoder:
  dinov2: {layers: [3]}
adapt: {when: never}
loss:
  monte_carlo_share: 0.3333333333333333
  references: independent
  diagonal: false
  bandwidth: 0.5
  prompt_aware: true
  prompt_bandwidth: 1.0
batch: {population: 32, gradient: 16, reference: 128}
continuation: {space: null, clips: 8}
optimizer:
  lr: 3.0e-4
  final_lr: null
  warmup: 5
  horizon: ${train.updates}
  betas: [0.9, 0.99]
train:
  updates: 40
eval: {every: 0, videos: 128}
