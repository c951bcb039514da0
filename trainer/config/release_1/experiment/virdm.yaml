# @package _global_
# ViRDM (arXiv 2609.28923), with V-JEPA 2 for 2.1 and without the flow regulariser.
defaults:
  - override /codec: tiny
  - override /encoder: [vjepa2]
  - override /loss: nystrom

generator:
  checkpoint: ???         # Causal Forcing's causal_ode.pt
encoder:
  vjepa2: {layers: [24], final_norm: true, tokens: null, pool: [1, 1, 1], landmarks: 4096}
loss:
  prompt_aware: true
batch: {population: 64, gradient: 64}
optimizer: {lr: 2.0e-6, schedule: constant}
train:
  updates: 20
eval:
  every: 5
