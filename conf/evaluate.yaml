# Keys of train.py change the source's settings, such as eval.videos=512 or data.cache=DIR.
source: ???               # a run, an export, or Wan weights in any published form
weights: null             # of a run: initial, last, ema or best; null is best
key: null                 # which weight set, in a file with several
adapter: null             # a LoRA file for Wan, to merge into them
adapter_strength: 1.0
videos: null              # score this folder or manifest of videos instead of the weights
out: ???                  # a JSON file
