# @package _global_
# The kernel ignores the prompts.
defaults:
  - base

loss: {prompt_aware: false}
