wan_latent:
  _target_: models.encoders.wan_latent.WanLatent
  model: Wan-AI/Wan2.1-T2V-14B-Diffusers
  key: null
  layers: [9]
  timestep: 300
  noised: false           # clean latents, so the timestep is only a label
  own_text: true          # each video's own caption; false is an empty text
  tokens: 256
  pool: null
  weight: 1.0
  landmarks: null
  architecture: {num_layers: 40, num_attention_heads: 40, attention_head_dim: 128, ffn_dim: 13824}
