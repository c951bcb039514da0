# @package _global_
# b = B.
defaults:
  - base

batch: {gradient: 32}
train: {updates: 26}
