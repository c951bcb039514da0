# Trains through the tiny decoder. References, evaluation and generation still use the full VAE.
defaults:
  - wan_vae

training_decoder:
  _target_: models.codecs.tiny.TinyDecoder
  model: ./taew2_1.safetensors  # from github.com/madebyollin/taehv
  gradient: exact
  width: 64
