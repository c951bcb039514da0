# @package _global_
# The fast recipe with four steps for the first chunk and two after. Its quality has not been measured.
defaults:
  - wan_1_3b_fast
  - override /sampler: two_step

batch:
  gradient: 96
