# @package _global_
# Tuned on google/ddpm-cifar10-32.
defaults:
  - pictures

generator:
  _target_: models.families.ddpm.DDPM
codec:
  _target_: models.codecs.pixels.PixelCodec
text_encoder:
  _target_: models.text.nothing.NoText
  width: 1
  positions: 1
run: {native_bf16: true}
data: {default_caption: a picture}
original: {samples: 512, steps: 10, guidance: 1.0, compared: 64}
# At the top of its table a prediction of the noise says almost nothing of the picture, so the student starts lower.
sampler: {levels: [1.0], start: [0.5, 0.64]}
encoder:
  dinov2: {size: 98}
judge:
  resnet50: {size: 128}
dmd: {critic_lr: 1.0e-4, levels: [0.07, 0.92], every: 1}
batch: {population: 16, gradient: '${batch.population}', reference: 384, micro: 16}
optimizer: {lr: 6.0e-5, final_lr: 5.0e-6}
match: {updates: 160}
eval: {every: 0, videos: 128}
checkpoint: {every: 32, keep: 1}
memory: {keep_graph: true}
precision: {generator: fp32, codec: fp32, encoders: fp32}
