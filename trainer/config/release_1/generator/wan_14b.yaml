defaults:
  - wan_1_3b

checkpoint: ???           # the published run starts from Krea's ODE weights
architecture:
  num_layers: 40
  num_attention_heads: 40
  ffn_dim: 13824
