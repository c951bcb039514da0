defaults:
  - wan_1_3b

checkpoint: ${wan}
architecture:
  num_layers: 30
  num_attention_heads: 24
  ffn_dim: 14336
  in_channels: 48
  out_channels: 48
