# @package _global_
# The settings of the Elastic Forcing release, at the demo's batch size and rate.
defaults:
  - base

loss: {references: matched, diagonal: true, bandwidth: 1.0, prompt_aware: false}
batch: {reference: null}
optimizer: {betas: [0.0, 0.999], clip: 10.0}
