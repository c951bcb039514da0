# Add overrides of train.py; the experiment defaults to bench_generator. All weights are random.
out: null                 # a JSON file
suite: update             # update, loss, memory or data
repeats: 3                # timed runs after one to warm up; the median is reported
baseline: true            # also time the released procedure, after checking that the gradients agree
fast: []                  # overrides for a third contestant, such as ['codec=tiny','compile=true']
gpu_memory_gb: null       # let torch take no more of the GPU than a card of this size would give it
