# @package _global_
# A world model from Wan2.1 1.3B and your recordings, with no teacher. Nobody has published this recipe: it is our guess.
defaults:
  - wan_1_3b_image
  - override /codec: tiny

controls:
  use: true
adapt:
  updates: 1000           # minWM reports that control appears after about so many steps
  eval_every: 250
objective:
  conditional:
    _target_: trainer.objectives.conditional.ConditionalMatching
    spaces: [latents]
    pasts: 16
    rollouts: 2
    chunks: 2
    distance: energy
    past_noise: 0.05
    weight: 1.0
