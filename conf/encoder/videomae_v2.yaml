videomae_v2:
  _target_: models.encoders.videomae.VideoMAEv2
  model: OpenGVLab/VideoMAEv2-Large
  layers: [16]
  clips: 5
  frames: 16              # a clip
  size: 224
  tokens: 256             # a clip
  pool: null
  weight: 1.0
  landmarks: 256
  architecture: {hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16}
