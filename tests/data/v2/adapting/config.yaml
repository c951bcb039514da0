seed: 0
run:
  dir: /example/adapting
  threads: 1
  time_limit_minutes: null
  allow_changes: false
video:
  frames: 4
  height: 16
  width: 16
  fps: 8.0
data:
  path: /example/clips
  mix: null
  curate: false
  bounce: false
  prompts: null
  validation: null
  cache: /example/bank
  shapes: 24
  root: null
  video_column: null
  caption_column: null
  default_caption: null
  clips_per_video: 8
  held_out: 0.25
  feature_dtype: bfloat16
  workers: null
  memory_limit_gb: 8.0
  verify: true
captioner:
  enabled: false
  model: Qwen/Qwen3-VL-8B-Instruct
  frames: 4
  instruction: These are frames of one video, in order. Describe the video in two
    sentences - the subject, what it does, the setting, and how the camera moves.
  max_tokens: 120
generator:
  _target_: models.generators.causal_wan.CausalWan
  checkpoint: random
  key: null
  architecture:
    num_layers: 1
    num_attention_heads: 1
    attention_head_dim: 8
    ffn_dim: 8
    in_channels: 6
    out_channels: 6
    patch_size:
    - 1
    - 4
    - 4
    text_dim: 16
    freq_dim: 8
sampler:
  levels:
  - 1.0
  - 0.5
  first_chunk_levels: null
  shift: 5.0
  chunk_frames: 2
  window: null
  sink: 0
  span: null
  context_sigma: 0.0
  refine: false
lora:
  rank: null
  alpha: null
  targets:
  - to_q
  - to_k
  - to_v
  - to_out.0
  - ffn.net.0.proj
  - ffn.net.2
codec:
  _target_: models.codecs.yuv.YUVCodec
  training_decoder: null
text_encoder:
  _target_: models.text.transformer.TokenEncoder
  model: random
  positions: 32
  architecture:
    model_type: umt5
    vocab_size: 384
    d_model: 16
    d_kv: 8
    d_ff: 16
    num_layers: 1
    num_heads: 2
prompt_encoder:
  _target_: models.text.transformer.SentenceEncoder
  model: random
  positions: 32
  architecture:
    model_type: umt5
    vocab_size: 384
    d_model: 16
    d_kv: 8
    d_ff: 16
    num_layers: 1
    num_heads: 2
encoder:
  pixels:
    _target_: models.encoders.pixels.Pixels
    weight: 1.0
    landmarks: null
    bandwidth: null
    optional: null
    size: 4
    differences: false
  motion:
    _target_: models.encoders.pixels.Pixels
    weight: 1.0
    landmarks: null
    bandwidth: null
    optional: null
    size: 4
    differences: true
judge: {}
reward: {}
loss:
  _target_: losses.mmd.MMDLoss
  enabled: true
  by_exit: false
  monte_carlo_share: 0.3333333333333333
  references: independent
  landmarks: null
  kernel: gaussian
  bandwidth: 1.0
  bandwidth_multiples:
  - 1.0
  prompt_aware: true
  prompt_bandwidth: 1.0
  diagonal: true
  normalize: true
  floor: 0.0001
  block: null
adapt:
  when: always
  reach: 0.5
  updates: 2
  clips: 4
  levels: schedule
  eval_every: 2
  optimizer:
    _target_: trainer.update.optimizers.Muon
    lr: 0.001
    final_lr: null
    schedule: cosine
    warmup: 0
    horizon: 2
    clip: 10.0
    betas:
    - 0.9
    - 0.95
    eps: 1.0e-08
    weight_decay: 0.0
    momentum: 0.95
    matrices: ^blocks\.
picture:
  share: 0.0
long:
  frames: null
continuation:
  space: latents
  clips: 4
  levels: schedule
train:
  updates: 1
  parameters: null
  anchor: 0.0
  max_skips: 3
  drift_tolerance: null
optimizer:
  _target_: trainer.update.optimizers.AdamW
  lr: 0.001
  final_lr: null
  schedule: cosine
  warmup: 0
  horizon: 10
  clip: 10.0
  betas:
  - 0.0
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
batch:
  population: 8
  gradient: 4
  reference: null
  exit_groups: 1
  chunks: null
  immediate: false
  micro: 2
  micro_replay: null
  micro_decode: null
  micro_encode: null
ema:
  decay: 0.95
  start: 1
eval:
  every: 2
  videos: 8
  frames: null
  previews: 1
  prompts: null
  seed: 0
  weights: raw
  metric: mmd
  patience: null
checkpoint:
  every: 2
  keep: 1
precision:
  generator: fp32
  codec: fp32
  encoders: fp32
memory:
  activation_checkpointing: false
  keep_pixels: false
  offload: []
fsdp:
  keep_gathered: true
  reduce_once: true
  replicas: 1
compile: false
diagnostics:
  every: 0
  videos: 16
wandb:
  mode: disabled
  project: reelmatch
  entity: null
  group: null
  name: null
  tags: []
  upload_best: false
