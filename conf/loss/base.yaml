_target_: losses.mmd.MMDLoss
enabled: true
references: matched       # the clips of the differentiated prompts, or an `independent` draw
diagonal: true            # keep k(x, x), as the release does; false is the paper's unbiased form
normalize: true           # divide each term by its own size, plus `floor`
floor: 1.0e-4
block: null               # compare each `block` videos alone, as a trainer without a cache would
by_exit: false            # compare the videos of each exit step alone, so that no step can make up for another
landmarks: null           # for every encoder; null is the encoder's own, or else up to 256
kernel: gaussian          # or laplace or energy, which still attract from afar; energy needs loss=monte_carlo
bandwidth: 1.0            # times the median distance between references
bandwidth_multiples: [1.0]  # the kernel is the mean over these multiples of the bandwidth
prompt_aware: false       # multiply by a kernel on prompt embeddings
prompt_bandwidth: 1.0     # times the median distance between reference prompts
