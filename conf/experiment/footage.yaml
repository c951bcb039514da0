# @package _global_
# A student from nothing, for your own footage. `data.path=` alone chooses it.
# The clips choose its `recipe`, and `effort=` its size.
defaults:
  - _self_
  - /recipe: recall
  - /effort: standard
  - optional /effort/of_a_recipe: ${effort}_${recipe}
  - override /optimizer@adapt.optimizer: muon
  - override /optimizer: muon
  - override /text_encoder@prompt_encoder: minilm_sentence
  - override /encoder@judge: [resnet50]
  - override /loss: nystrom

run: {estimate: true}
video: {height: 64, width: 64}
data:
  frame_rate: follow
  follow_shape: true
  name_uncaptioned: true
  split_by_caption: true
  clips_per_video: null   # so no window overlaps another while some footage is unused
  held_out: 0.15
  windows: 800
sampler: {levels: [1.0], shift: 1.5, chunk_frames: 1}
judge:
  resnet50: {layers: [2], frames: 2, size: null, pool: [1, 1, 1]}
loss: {references: independent, diagonal: false}
adapt:
  when: always
  eval_every: 0
  optimizer: {schedule: linear, warmup: 15, clip: 1.0, momentum: 0.9, matrices: '${optimizer.matrices}'}
dmd: {critic_lr: 1.0e-3, levels: [0.2, 0.98], every: 1}
optimizer:
  final_lr: 0.0
  horizon: ${match.updates}
  schedule: linear
  warmup: 2
  clip: 1.0
  momentum: 0.9
batch: {population: 20, gradient: '${batch.population}', exit_groups: 1, micro: 128, micro_decode: 16}
# A few held-out seconds of each scene cannot rank the stages, and a judge of single frames is blind to motion.
eval: {every: 0, videos: 80, previews: 6, metric: update, episodes: 16, lpips: timm/vgg16.tv_in1k}
checkpoint: {every: 250}
precision: {generator: fp32, codec: fp32, encoders: fp32}
