defaults:
  - optimizer@adapt.optimizer: adamw
  - _self_
  - data: clips
  - generator: wan_1_3b
  - sampler: four_step
  - codec: wan_vae
  - text_encoder: umt5
  - text_encoder@prompt_encoder: siglip2
  - encoder: [dinov3, vjepa2, videomae_v2]
  - encoder@judge: []             # scored, but in no loss
  - reward: []                    # [motion], or your own: +reward.mine._target_=... +reward.mine.weight=...
  - loss: hybrid
  - optimizer: adamw
  - experiment: demo

resume: null                      # a run to go on with, under its own stored settings
seed: 0
wan: Wan-AI/Wan2.1-T2V-1.3B-Diffusers  # hub id or folder with vae/, text_encoder/ and tokenizer/
compile: false                    # torch.compile the generator's blocks

run:
  dir: null                       # null: runs/<experiment and the overrides that change the result>
  threads: null                   # CPU threads a rank; null shares the cores, 8 at most
  time_limit_minutes: null        # save and stop after this long
  allow_changes: false            # true, or a list of keys: resume although they differ

video:
  frames: 81
  height: 480
  width: 832
  fps: 16

captioner:                        # for clips that have no caption; it writes captions.jsonl in the bank, once
  enabled: false
  model: Qwen/Qwen3-VL-8B-Instruct  # any image-and-text chat model of transformers
  frames: 4                       # of a clip, shown to it in order
  instruction: These are frames of one video, in order. Describe the video in two sentences - the subject, what it does, the setting, and how the camera moves.
  max_tokens: 120

batch:
  population: 256                 # B: videos in the loss, over all ranks
  gradient: 128                   # b: those that are differentiated
  reference: null                 # rows of the reference minibatch; null is b
  exit_groups: null               # groups that share an exit step; null is one for each step
  chunks: null                    # differentiate this many random chunks of each video, rescaled; null is all
  immediate: false                # differentiate each video straight after its rollout, against the other B - b
  micro: 1                        # videos a rank handles at once
  micro_replay: null              # the same for each stage; null is `micro`
  micro_decode: null
  micro_encode: null              # at most micro_decode

train:
  updates: 150                    # the update to stop at, adaptation included; null is where the rate stops falling
  parameters: null                # regular expressions for the names that train; null is all
  anchor: 0.0                     # strength of a penalty on the distance from the initial weights
  max_skips: 3                    # non-finite updates in a row that are tolerated
  drift_tolerance: null           # relative replay error; null is 0.01, or 0.1 with bf16

adapt:                            # a first stage of flow matching on the references, before matching
  when: never                     # always; or auto, if the initial videos are out of the kernel's reach
  reach: 0.5                      # they are, if their `reach` is below this
  updates: 100
  clips: 16                       # real clips an update, over all ranks
  levels: schedule                # the sampler's noise levels, or `uniform`
  eval_every: ${eval.every}
  optimizer:                      # choose one with optimizer@adapt.optimizer=muon
    horizon: ${adapt.updates}

picture:
  share: 0.0                      # of the videos, that start from the first frame of their caption's clip

long:
  frames: null                    # roll out up to this length, and match a window of video.frames at a random place

continuation:
  space: null                     # null is off; `latents`; or an encoder, such as videomae_v2.24
  clips: 32                       # real clips an update, over all ranks
  levels: schedule                # the sampler's noise levels, or `uniform` for flow matching

lora:
  rank: null                      # null trains the weights themselves
  alpha: null                     # null is the rank
  targets: [to_q, to_k, to_v, to_out.0, ffn.net.0.proj, ffn.net.2]

ema:
  decay: 0.95
  start: 1                        # first update that is averaged

eval:
  every: 10                       # also at update 0 and at the end; 0 is only those
  videos: 64
  frames: ${long.frames}          # score windows of videos this long; null is video.frames
  previews: 4                     # captions with saved videos
  prompts: null                   # a file of prompts to preview in their place
  seed: 0
  weights: raw                    # raw or ema: which are scored, and kept as the best
  metric: mmd                     # the score that picks the best state
  patience: null                  # stop after this many evaluations without a new best

checkpoint:
  every: 5                        # also at a new best, a stop and the end
  keep: 2                         # the last n, beside the best

precision:                        # fp32, bf16 or fp64; weights, EMA and the kernel stay in fp32 or more
  generator: bf16
  codec: bf16
  encoders: bf16

memory:
  activation_checkpointing: false
  keep_pixels: false              # hold the selected videos on the host, to save decoding them again
  offload: []                     # to the host: kept, landmarks, ema, optimizer, frozen

fsdp:
  keep_gathered: true             # gather the parameters once an update, not once a call
  reduce_once: true               # hold whole gradients and reduce them once an update
  replicas: 1                     # the number of nodes, to shard within each and replicate across them

diagnostics:
  every: 0                        # measure per-video gradients and advise on batch.gradient; 0 is off
  videos: 16

wandb:
  mode: auto                      # online if logged in, else offline; or online, offline, disabled
  project: reelmatch
  entity: null
  group: null
  name: null
  tags: []
  upload_best: false              # log export/best as an artifact
