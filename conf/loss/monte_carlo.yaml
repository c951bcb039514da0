defaults:
  - base

monte_carlo_share: 1.0
