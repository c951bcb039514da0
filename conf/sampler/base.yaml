first_chunk_steps: null
shift: 5.0
chunk_frames: 3
window: null
sink: 0
span: null
context_sigma: 0.0
refine: false
