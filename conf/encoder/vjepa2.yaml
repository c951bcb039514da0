vjepa2:
  _target_: models.encoders.vjepa2.VJepa2
  model: facebook/vjepa2-vitl-fpc64-256
  layers: [16]
  frames: 64
  short_side: 292
  size: 256
  final_norm: false
  tokens: 1024            # this stride sees few columns of a frame; tokens=null pool=[16,8,8] sees all
  pool: null
  weight: 1.0
  landmarks: 1024
  architecture: {model_type: vjepa2, hidden_size: 1024, num_hidden_layers: 24, num_attention_heads: 16}
