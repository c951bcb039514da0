# Add overrides of train.py; the experiment defaults to bench_generator. All weights are random.
out: null                 # a JSON file
suite: update             # update, stages, loss, memory, data or live
source: null              # for live: a run or an export; null is the bundled world, or an experiment's random weights
frames: 100000            # for live: of the one session whose speed and memory are measured
repeats: 3                # timed runs after one to warm up; the median is reported
baseline: true            # also time the released procedure, after checking that the gradients agree
fast: []                  # overrides for a third contestant, such as ['codec=tiny','compile=true']
gpu_memory_gb: null       # let torch take no more of the GPU than a card of this size would give it
