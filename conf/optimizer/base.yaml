lr: 2.5e-6
final_lr: null
schedule: cosine
warmup: 0
horizon: 125
betas: [0.0, 0.999]
eps: 1.0e-8
weight_decay: 0.0
clip: 10.0
