# As `tiny`, for Wan2.2 5B.
defaults:
  - wan22_vae

training_decoder:
  _target_: models.codecs.tiny.TinyDecoder22
  model: ./taew2_2.safetensors  # from github.com/madebyollin/taehv
  gradient: exact
  width: 64
