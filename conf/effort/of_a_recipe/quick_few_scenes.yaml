# @package _global_
codec: {steps: 1200}
adapt: {clips: 128}       # the other recipes have a smaller batch already
