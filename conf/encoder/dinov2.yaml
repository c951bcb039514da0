dinov2:
  _target_: models.encoders.dino.Dino
  model: facebook/dinov2-small
  layers: [12]
  frames: 8
  size: 224
  tokens: null
  pool: null
  weight: 1.0
  landmarks: null
  architecture: {model_type: dinov2, hidden_size: 384, num_hidden_layers: 12, num_attention_heads: 6, patch_size: 14}
