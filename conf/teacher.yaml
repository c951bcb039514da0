prompts: ???              # text with one prompt a line, or CSV, JSON or JSON Lines
out: ???                  # a folder, which data.path can then name
model: Wan-AI/Wan2.1-T2V-1.3B-Diffusers  # a hub id or a folder of diffusers' WanPipeline
video: {frames: 81, height: 480, width: 832, fps: 16}
steps: 50                 # this and the guidance are the pipeline's defaults
guidance: 5.0
shift: null               # null is that of the model's scheduler
negative_prompt: ''
precision: bf16           # of the transformer and the text encoder; the VAE runs in fp32
offload: false            # keep each network on the host until it is needed
seed: 0
samples: 1                # videos a prompt
crf: 10                   # H.264 quality; lower is better
