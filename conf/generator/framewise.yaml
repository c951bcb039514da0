defaults:
  - wan_1_3b

_target_: models.generators.framewise_wan.FramewiseWan
checkpoint: random
architecture:
  num_layers: 3
  num_attention_heads: 6
  attention_head_dim: 32
  ffn_dim: 384
  in_channels: 8
  out_channels: 8
  patch_size: [1, 4, 4]
  text_dim: 384
  freq_dim: 32
  anchored: false         # it also reads the first frame. Train that with sampler.sink=1
