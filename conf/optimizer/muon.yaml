# Its steps are as long as AdamW's at the same rate. `betas` and `eps` serve the parameters that are no matrices.
defaults:
  - base

_target_: trainer.update.optimizers.Muon
betas: [0.9, 0.95]
momentum: 0.95
matrices: ^blocks\.       # a regular expression for the names that are orthogonalised
