_target_: models.codecs.wan_vae.WanVAE
model: ${wan}
gradient: truncated       # cut between latent frames, as published; or exact
architecture: {}          # arguments of AutoencoderKLWan, for model=random
