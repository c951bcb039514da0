# @package _global_
# The centre of the study in docs/results.md: the demo's task in 40 updates, before any tuning.
# The other files change it at equal FLOPs.
encoder:
  dinov2: {layers: [3]}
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
