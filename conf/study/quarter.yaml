# @package _global_
# b = B/4.
defaults:
  - base

batch: {gradient: 16}
train: {updates: 135}
