defaults:
  - wan_1_3b

checkpoint: bundled:demo_student
architecture:
  num_layers: 4
  num_attention_heads: 6
  attention_head_dim: 32
  ffn_dim: 384
  in_channels: 6
  out_channels: 6
  patch_size: [1, 4, 4]
  text_dim: 384
  freq_dim: 64
