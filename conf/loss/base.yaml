_target_: losses.mmd.MMDLoss
enabled: true
references: matched
diagonal: true            # keep k(x, x), as the release does; false is the paper's unbiased form
normalize: true           # divide each term by its own size, plus `floor`
floor: 1.0e-4
block: null               # compare each `block` videos alone, as a trainer without a cache would
by_exit: false
landmarks: null
kernel: gaussian
bandwidth: 1.0
bandwidth_multiples: [1.0]
prompt_aware: false
prompt_bandwidth: 1.0
