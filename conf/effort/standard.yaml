# @package _global_
video: {height: 64, width: 64}
data: {windows: 1600}
codec: {steps: 5000}
adapt: {updates: 2400}
stage: {conditional: {updates: 500}}
match: {updates: 10}
