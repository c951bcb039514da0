# @package _global_
# Elastic Forcing on Wan2.1 14B.
defaults:
  - wan_1_3b
  - override /generator: wan_14b

wan: Wan-AI/Wan2.1-T2V-14B-Diffusers
sampler:
  refine: true
match:
  updates: 80
optimizer:
  horizon: 200
memory:
  activation_checkpointing: true
fsdp:
  keep_gathered: false
  reduce_once: false
