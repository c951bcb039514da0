motion:
  _target_: models.rewards.motion.MotionHinge
  weight: 1.0
  quantile: 0.25          # videos that change less than this share of the references are penalised
