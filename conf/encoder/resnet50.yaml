resnet50:
  _target_: models.encoders.resnet.ResNet
  model: microsoft/resnet-50
  layers: [4]             # stages
  frames: 8
  size: 224
  tokens: null
  pool: [2, 1, 1]
  weight: 1.0
  landmarks: null
  architecture: {model_type: resnet}
