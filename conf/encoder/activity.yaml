activity:
  _target_: models.encoders.activity.Activity
  weight: 1.0
  landmarks: null
