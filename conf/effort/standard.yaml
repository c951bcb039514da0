# @package _global_
video: {height: 64, width: 64}
data: {windows: 800}
codec: {steps: 4000}
adapt: {updates: 1600}
stage: {conditional: {updates: 150}}
match: {updates: 110}
