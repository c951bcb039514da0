# @package _global_
# b = B/4.
defaults:
  - base

batch: {gradient: 8}
train: {updates: 54}
