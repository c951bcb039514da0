defaults:
  - train
