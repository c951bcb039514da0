# @package _global_
# An MMD on each 8 videos alone. It is not charged for the first pass, which it would not need.
defaults:
  - base

loss: {block: 8}
batch: {gradient: 64}
train: {updates: 94}
