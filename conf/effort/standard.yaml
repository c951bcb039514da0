# @package _global_
video: {height: 64, width: 64}
data: {windows: 800}
codec: {steps: 4000}
adapt: {updates: 1600}
stage: {conditional: {updates: 150}}
match: {updates: 110}
controls:
  when_found:             # smaller patches, which can learn to move a picture and do not only recall it
    generator: {architecture: {patch_size: [1, 2, 2]}}
    codec: {steps: 2000}
    adapt: {clips: 64}
    match: {updates: 50}
