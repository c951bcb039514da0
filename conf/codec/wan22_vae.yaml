_target_: models.codecs.wan_vae.Wan22VAE
model: ${wan}
gradient: truncated       # cut between latent frames; or exact
architecture:             # arguments of AutoencoderKLWan, for model=random
  {base_dim: 160, decoder_base_dim: 256, z_dim: 48, is_residual: true, in_channels: 12, out_channels: 12, patch_size: 2,
   scale_factor_spatial: 16}
