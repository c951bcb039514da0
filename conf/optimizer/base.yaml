lr: 2.5e-6
final_lr: null            # null is a fifth of lr
schedule: cosine          # cosine, linear or constant
warmup: 0
horizon: 125              # updates over which the rate falls; it stays flat after them
betas: [0.0, 0.999]
eps: 1.0e-8
weight_decay: 0.0
clip: 10.0                # on the global norm; null is off
