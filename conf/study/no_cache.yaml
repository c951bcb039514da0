# @package _global_
# An MMD on each 4 videos alone. It is not charged for the first pass, which it would not need.
defaults:
  - base

loss: {block: 4}
batch: {gradient: 32}
train: {updates: 38}
