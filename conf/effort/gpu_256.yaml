# @package _global_
# Sized by arithmetic for one GPU. It has never run on one.
defaults:
  - gpu_128

video: {height: 256, width: 256}
data: {windows: 5000}
batch: {population: 64, micro_decode: 16}
