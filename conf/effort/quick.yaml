# @package _global_
video: {height: 64, width: 64}
codec: {steps: 1200}
adapt: {updates: 450, clips: 128}
stage: {conditional: {updates: 40}}
match: {updates: 30}
optimizer: {lr: 2.0e-3}
eval: {videos: 32}
controls:
  when_found: &unrecallable
    generator: {architecture: {patch_size: [1, 2, 2], ffn_dim: 384}}
    adapt: {clips: 64}
data: {windows: 400, when_varied: *unrecallable}
