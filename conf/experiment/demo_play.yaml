# @package _global_
# The footage recipe on a bundled world that the arrow keys steer.
defaults:
  - footage
  - override /recipe: recall
  - override /text_encoder: nothing
  - override /encoder: [pixels, motion]

video: {fps: 16}
data: {islands: true, shapes: 64, windows: null, clips_per_video: 256, held_out: 0.08, frame_rate: fixed, follow_shape: false}
controls:
  use: true
generator:
  architecture: {ffn_dim: 512, text_dim: 8, history: 1, anchored: false}
sampler: {first_chunk_noise: null, window: 2, sink: 0}
long: {frames: 40}
codec: {steps: 1000, adversarial: 0.0}
encoder:
  pixels: {weight: 1.0, bandwidth: null}
  motion: {size: null, weight: 2.0}
loss: {prompt_aware: false}
objective:                # from a damaged past it learns the map, and does not only slide what it sees
  frames: {first_share: 0.25, past_noise: 0.6, past_swap: 0.4}
  first_frames: {chunks: 16}
  conditional: {chunks: 5}
  tether: {weight: 0.0}
adapt: {updates: 2000, clips: 80, optimizer: {final_lr: 5.0e-4}}
stage: {conditional: {updates: 60, optimizer: {lr: 5.0e-4, final_lr: 3.0e-4}}}
match: {updates: 20, objectives: [matching, conditional, first_frames]}
optimizer: {lr: 4.0e-4}
eval: {videos: 32}
