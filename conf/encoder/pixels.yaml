pixels:
  _target_: models.encoders.pixels.Pixels
  size: 16
  differences: false
  weight: 1.0
  landmarks: null
