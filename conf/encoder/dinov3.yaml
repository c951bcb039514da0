dinov3:
  _target_: models.encoders.dino.Dino
  model: facebook/dinov3-vitl16-pretrain-lvd1689m  # gated: accept its licence on the hub
  layers: [24]            # blocks, counted from 1; each is its own term of the loss
  frames: 20
  size: 256
  tokens: null            # keep this many evenly spaced tokens, or
  pool: [4, 16, 16]       # average down to this grid of frames, rows and columns
  weight: 1.0             # one number, or one for each layer; 0 leaves a layer out of the MMD
  landmarks: 256
  architecture:           # for model=random and for planning
    {model_type: dinov3_vit, hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24,
     num_attention_heads: 16, patch_size: 16, num_register_tokens: 4}
