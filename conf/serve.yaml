# Keys of train.py change the source's settings, such as sampler.window=21.
source: ???               # a run, which may still be training, or an export
weights: null             # of a run: initial, adapted, last, ema or best; null is best, or last while it trains
key: null                 # which weight set, in a file with several
adapter: null             # a LoRA file for Wan, to merge into them
adapter_strength: 1.0
before: null              # the source to compare with; null is a run's own weights before matching
host: 127.0.0.1           # any address that others can reach needs a token, which is made and printed
port: 8000                # 0 takes a free one
open: false               # the page, in this machine's browser
sessions: 8               # at once; the next visitor is told to wait
idle_minutes: 10          # after which a paused page gives up its place
