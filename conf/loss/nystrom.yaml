defaults:
  - base

monte_carlo_share: 0.0
