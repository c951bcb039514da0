# @package _global_
# What few_scenes and many_scenes share: nothing but the caption says what should happen.
defaults:
  - transformer
  - override /encoder: [dinov2, pixels, motion, activity]

video: {fps: 12}
generator:
  architecture: {anchored: true}
sampler: {first_chunk_noise: 0.9, window: 4, sink: 1}
long: {frames: 64}
encoder:
  pixels: {size: null, weight: 2.0, bandwidth: 0.6}
  activity: {weight: 3.5}
