# @package _global_
data: {windows: 400}
adapt: {updates: 450}
match: {updates: 30}
optimizer: {lr: 2.0e-3}
eval: {videos: 32}
