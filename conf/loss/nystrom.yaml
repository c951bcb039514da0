defaults:
  - hybrid

monte_carlo_share: 0.0
