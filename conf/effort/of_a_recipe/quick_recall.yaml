# @package _global_
codec: {steps: 1200}
adapt: {clips: 128}
