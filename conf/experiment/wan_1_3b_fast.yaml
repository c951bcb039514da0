# @package _global_
# Elastic Forcing's batch at little over half the arithmetic of its release. docs/performance.md has the evidence.
defaults:
  - wan_1_3b
  - override /codec: tiny

batch:
  immediate: true
loss:
  diagonal: false         # with which `immediate` is unbiased
