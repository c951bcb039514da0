# @package _global_
# For a fixed camera whose recordings each show something new or steered. The student edits the frames that it is
# given, and learns by conditional matching on rollouts of its own.
defaults:
  - override /generator: frame_editor
  - override /codec: pixels
  - override /text_encoder: nothing
  - override /encoder: [motion]

video: {frames: 16, fps: 24}
data: {feature_dtype: bfloat16, split_by_caption: false}
sampler: {first_chunk_steps: 8, window: 5, sink: 1}
picture: {share: 1.0}     # so that the scores and previews are of predictions
encoder:
  motion: {landmarks: 16}
loss: {enabled: false}
objective:
  next_frame:
    _target_: trainer.objectives.conditional.ConditionalMatching
    spaces: [latents]
    patch: 4
    pasts: 16
    rollouts: 2
    past_skip: 0.5
  conditional:
    _target_: trainer.objectives.conditional.ConditionalMatching
    spaces: [latents]
    patch: 4
    pasts: 4
    rollouts: 2
    chunks: 4
  first_frames:
    _target_: trainer.objectives.chunk_flow.ChunkFlow
    chunks: 4
    first_share: 1.0
    weight: 0.1
adapt:
  objectives: [next_frame, first_frames]
  updates: 1400
  optimizer: {lr: 5.0e-3, final_lr: 4.0e-3}
match: {updates: 1400, objectives: [conditional, first_frames]}
optimizer:
  lr: 4.0e-3
  matrices: inner|outer|down|up\.|patch_embedding
eval: {videos: 32}
