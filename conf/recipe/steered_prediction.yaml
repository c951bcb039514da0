# @package _global_
# The same with controls. This student takes no noise, so one rollout of each past says all.
defaults:
  - prediction

objective:
  next_frame: {pasts: 32, past_skip: 0.5}
  conditional: {pasts: 8, rollouts: 1, chunks: 4}
  long_rollouts: {pasts: 4, rollouts: 1, chunks: 12}
adapt: {updates: 1400}
stage: {conditional: {updates: 900}}
match: {updates: 500}
