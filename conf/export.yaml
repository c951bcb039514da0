source: ???               # a run, an export, or Wan weights in any published form
weights: null             # of a run: initial, last, ema or best; null is best
key: null                 # which weight set, in a file with several
adapter: null             # a LoRA file for Wan, to merge into them
adapter_strength: 1.0
out: ???                  # a folder, or a file: .pt for self_forcing, .safetensors for ComfyUI
format: diffusers         # diffusers, self_forcing or comfyui; for LoRA weights alone, adapter or comfyui_lora
dtype: null               # float32, bfloat16 or float16; null keeps each tensor as it is
overwrite: false
