# @package _global_
video: {height: 64, width: 64}
codec: {steps: 4000}
adapt: {updates: 1600}
stage: {conditional: {updates: 150}}
match: {updates: 140}
data:
  windows: 800
  when_varied: &unrecallable    # smaller patches, which learn to draw and move things and do not only recall them
    generator: {architecture: {patch_size: [1, 2, 2], ffn_dim: 384}}
    codec: {steps: 2000}
    adapt: {clips: 64, updates: 2400}
    match: {updates: 50}
    optimizer: {lr: 2.0e-3}
controls:
  when_found:
    <<: *unrecallable
    adapt: {clips: 64, updates: 1600}
