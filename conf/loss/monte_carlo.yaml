defaults:
  - hybrid

monte_carlo_share: 1.0
