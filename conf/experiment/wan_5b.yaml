# @package _global_
# Wan2.2 TI2V-5B from its plain weights, from text or a picture. No such run is published: this is `direct`, resized.
defaults:
  - direct
  - override /generator: wan_5b
  - override /codec: tiny22

wan: Wan-AI/Wan2.2-TI2V-5B-Diffusers
video: {height: 704, width: 1280, fps: 24}
picture:
  share: 0.5
encoder:
  wan_latent:             # Wan2.1 14B cannot read these latents, so the plain 5B gives the features
    model: ${wan}
    layers: [7]
    architecture: ${generator.architecture}
memory:
  activation_checkpointing: true
