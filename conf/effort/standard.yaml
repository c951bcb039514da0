# @package _global_
video: {height: 64, width: 64}
data: {windows: 1600}
codec: {steps: 6000}
adapt: {updates: 3000}
stage: {conditional: {updates: 1000}}
match: {updates: 20}
