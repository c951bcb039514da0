# @package _global_
# Direct Forcing's long-video stage (its appendix F). Start it from the export of a short-video run.
defaults:
  - direct

long:
  frames: 957             # 240 latent frames
sampler: {window: 12, sink: 3, span: 21}
encoder:
  videomae_v2: {tokens: null, pool: [1, 1, 1], whole: [24]}
  wan_latent: {tokens: null, pool: [1, 1, 1]}
batch: {population: 64, gradient: 64}
optimizer: {lr: 5.0e-7, schedule: constant}
match:
  updates: 100
eval: {every: 25, videos: 32}
