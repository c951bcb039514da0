# @package _global_
# Elastic Forcing's batch at half the arithmetic of its release. docs/performance.md has each saving's evidence.
defaults:
  - wan_1_3b
  - override /codec: tiny

batch: {immediate: true, chunks: 4}
loss:
  diagonal: false         # with which `immediate` is unbiased
memory:
  keep_pixels: false
