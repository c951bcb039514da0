# Keys of train.py change the source's settings, such as sampler.window=21 or video.height=480.
source: ???               # a run, an export, or Wan weights in any published form
weights: null             # of a run: initial, last, ema or best; null is best
key: null                 # which weight set, in a file with several
prompts: ???              # a text file, one prompt a line
out: ???                  # a folder
extended_prompts: null    # conditions the videos, line for line; `prompts` still names them
seed: 0
samples: 1                # videos a prompt
frames: null              # any length; null is the trained one
start: null               # a picture or a clip to continue
start_frames: null        # how much of that clip; null is one chunk
naming: safe              # or vbench: <prompt>-<sample>.mp4
crf: 16                   # H.264 quality; lower is better
