# @package _global_
codec: {steps: 1200}
adapt: {clips: 128}
stage: {conditional: {updates: 40}}
