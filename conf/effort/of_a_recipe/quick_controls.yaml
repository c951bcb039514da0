# @package _global_
codec: {steps: 1200}
