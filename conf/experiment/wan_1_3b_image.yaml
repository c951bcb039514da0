# @package _global_
# Elastic Forcing for a student that also starts from pictures. The clamp is LongLive 2.0's; the rest is our guess.
defaults:
  - wan_1_3b

picture:
  share: 0.5
loss:
  references: independent
adapt:                    # the initial weights have never seen a clean frame inside a noisy chunk
  when: always
  updates: 100
  levels: uniform
  optimizer: {lr: 1.0e-5}
