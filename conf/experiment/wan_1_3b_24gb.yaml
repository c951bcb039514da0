# @package _global_
# Elastic Forcing's batch on one 24 GB GPU: LoRA, the tiny decoder, and all that can wait on the host.
defaults:
  - wan_1_3b
  - override /codec: tiny

lora:
  rank: 32
memory:
  activation_checkpointing: true
  keep_pixels: false      # the tiny decoder repeats a decode for little, and keeping takes 25 GB of the host
  offload: [ema, kept, landmarks, optimizer, frozen]
