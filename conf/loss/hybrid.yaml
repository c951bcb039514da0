defaults:
  - base

monte_carlo_share: 0.3333333333333333  # 0 is Nystrom, 1 Monte Carlo, `auto` the least error
