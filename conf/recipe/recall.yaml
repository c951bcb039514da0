# @package _global_
# For footage whose scenes come again. A small transformer learns them, on the latents of a fitted codec.
defaults:
  - override /generator: framewise
  - override /codec: fitted
  - override /text_encoder: minilm_pooled
  - override /encoder: [pixels, activity]

run: {native_bf16: true}
video: {frames: 8, fps: 12}
data: {feature_dtype: float32}
generator:
  architecture: {ffn_dim: 768, anchored: true}
codec: {steps: 4000}
sampler: {first_chunk_steps: 16, first_chunk_noise: 0.9, window: 4, sink: 1}
long: {frames: 64}
encoder:
  pixels: {size: null, weight: 2.0, bandwidth: 0.6}
  activity: {weight: 3.5}
loss:
  prompt_aware: true
  prompt_bandwidth: 0.5
  bandwidth_multiples: [0.25, 0.5, 1.0]   # the median distance is between scenes, and what is left to learn is within them
  floor: 1.0e-2
objective:
  frames:
    _target_: trainer.objectives.chunk_flow.ChunkFlow
    chunks: ${adapt.clips}
    levels: ${adapt.levels}
    first_share: 0.5
    past_noise: 0.0
    past_swap: 0.25       # from a damaged past it learns to find its way back to the footage
  first_frames:           # a small student otherwise forgets how to start
    _target_: trainer.objectives.chunk_flow.ChunkFlow
    chunks: 32
    first_share: 1.0
  conditional:
    _target_: trainer.objectives.conditional.ConditionalMatching
    spaces: [latents]
    pasts: 12
    rollouts: 2
    chunks: 3
    distance: energy
    weight: 1.0
  tether:
    _target_: trainer.objectives.tether.Tether
    clips: 1024
    slack: 0.6
    weight: 15.0
adapt:
  objectives: [frames]
  updates: 1600
  clips: 256
  levels: uniform
  optimizer: {lr: 8.0e-3, final_lr: 1.0e-3}
stage:
  conditional:
    after: adapt
    objectives: [conditional, first_frames]
    updates: 150
    optimizer: {lr: 1.5e-3, final_lr: 5.0e-4}
match: {updates: 140, objectives: [matching, conditional, tether]}
optimizer:
  lr: 1.2e-3
  matrices: attn1|ffn|patch_embedding|proj_out|gist
batch: {one_pass: true}
memory: {keep_pixels: true}
