_target_: losses.mmd.MMDLoss
enabled: true
monte_carlo_share: 0.3333333333333333  # 0 is Nystrom, 1 Monte Carlo, `auto` the least error
references: matched       # the clips of the differentiated prompts, or an `independent` draw
diagonal: true            # keep k(x, x), as the release does; false is the paper's unbiased form
normalize: true           # divide each term by its own size, plus `floor`
floor: 1.0e-4
block: null               # compare each `block` videos alone, as a trainer without a cache would
landmarks: null           # for every encoder; null is the encoder's own, or else up to 256
bandwidth: 1.0            # times the median distance between references
bandwidth_multiples: [1.0]  # the kernel is the mean over these multiples of the bandwidth
prompt_aware: false       # multiply by a kernel on prompt embeddings
prompt_bandwidth: 1.0     # times the median distance between reference prompts
