# @package _global_
# Elastic Forcing's batch at under three fifths of the arithmetic of its release.
defaults:
  - wan_1_3b
  - override /codec: tiny

memory:
  keep_pixels: false      # the tiny decoder repeats a decode for little
  offload: [kept]         # so that it fits one 80 GB card
