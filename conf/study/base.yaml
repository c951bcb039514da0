# @package _global_
# The centre of the study in docs/results.md: the demo at a fifth of its cost.
# Each other file changes one thing, at equal FLOPs.
loss: {monte_carlo_share: 0.3333333333333333, references: independent, diagonal: false, bandwidth: 0.5, prompt_aware: true}
batch: {population: 32, gradient: 16, reference: 128}
continuation: {space: null, clips: 8}
train:
  updates: 40
optimizer:
  horizon: ${train.updates}
eval: {every: 0, videos: 128}
