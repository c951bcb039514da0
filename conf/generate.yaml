# Keys of train.py change the source's settings, such as sampler.window=21 or video.height=480.
source: ???               # a run, an export, or Wan weights in any published form
weights: null             # of a run: initial, adapted, last, ema or best; null is best
key: null                 # which weight set, in a file with several
adapter: null             # a LoRA file for Wan, to merge into them
adapter_strength: 1.0
prompts: null             # text with one prompt a line, or CSV, JSON or JSON Lines; null is the captions that the source lists
controls: null            # a file whose row t acts between frames t and t + 1
replay: null              # a recording with controls, or a set of them: each is written beside what the model makes of it
video: null               # a video to restyle
strength: null            # from 0, which keeps that video, to 1, which ignores it; null is 0.3
out: ???                  # a folder
extended_prompts: null    # conditions the videos, line for line; `prompts` still names them
seed: 0
samples: 1                # videos a prompt
frames: null              # any length; null is that of `video` or `controls`, or the trained one
start: null               # a picture or a clip to continue
start_frames: null        # how much of that clip; null is one chunk
then: []                  # files of prompts that take over within each video, line for line
switch_at: null           # the frame at which each does; null spaces them evenly
batch: null               # videos made at once; null is several for a small model and many videos, else 1
naming: safe              # or vbench: <prompt>-<sample>.mp4
crf: 16                   # H.264 quality; lower is better
