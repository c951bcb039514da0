# Keys of train.py change the source's settings.
source: ???               # a run, an export, or Wan weights in any published form
weights: null             # the trained ones: last, ema or best; a run's initial weights are scored beside them
key: null                 # which weight set, in a file with several
out: ???                  # a folder
vbench: null              # the folder of VBench's own environment, or its `vbench` program; null looks on PATH
prompts: null             # VBench_full_info.json, or VBench's prompts/ folder; null takes that environment's
extended_prompts: null    # conditions the videos, line for line with all 946 of VBench's prompts
seed: 0
batch: null               # as for scripts.generate
