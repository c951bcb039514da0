activity:
  _target_: models.encoders.activity.Activity
  weight: 1.0
  landmarks: null
  bandwidth: 3.0          # in place of loss.bandwidth, so that the kernel reaches a video that has stalled
