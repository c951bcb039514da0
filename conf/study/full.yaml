# @package _global_
# b = B.
defaults:
  - base

batch: {gradient: 64}
train: {updates: 66}
