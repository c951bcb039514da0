# @package _global_
# The tuned settings with b = B/4.
defaults:
  - tuned

batch: {gradient: 8}
train: {updates: 54}
