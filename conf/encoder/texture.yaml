texture:
  _target_: models.encoders.texture.Texture
  weight: 1.0
  landmarks: null
  bandwidth: 4.0          # in place of loss.bandwidth; real clips differ so little here that a narrow kernel would not reach
