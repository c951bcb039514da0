motion:
  _target_: models.encoders.pixels.Pixels
  size: 16
  differences: true
  weight: 1.0
  landmarks: null
