defaults:
  - wan_1_3b

checkpoint: bundled:demo_warm_start
architecture:
  num_layers: 3
  num_attention_heads: 5
  attention_head_dim: 32
  ffn_dim: 320
  in_channels: 6
  out_channels: 6
  patch_size: [1, 4, 4]
  text_dim: 384
  freq_dim: 64
