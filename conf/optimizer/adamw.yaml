defaults:
  - base

_target_: trainer.update.optimizers.AdamW
