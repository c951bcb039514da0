# @package _global_
video: {height: 64, width: 64}
data: {windows: 600}
codec: {steps: 1500}
adapt: {updates: 700}
stage: {conditional: {updates: 200}}
match: {updates: 4}
long: {frames: 32}
eval: {videos: 32}
