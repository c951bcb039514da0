# @package _global_
video: {height: 64, width: 64}
codec: {steps: 4000}
adapt: {updates: 2400}
stage: {conditional: {updates: 150}}
match: {updates: 120}
data:
  windows: 800
  when_varied: &unrecallable    # smaller patches, which learn to draw and move things and do not only recall them
    generator: {architecture: {patch_size: [1, 2, 2]}}
    codec: {steps: 2000}
    adapt: {clips: 64}
    match: {updates: 50}
controls:
  when_found:
    <<: *unrecallable
    adapt: {clips: 64, updates: 1600}
