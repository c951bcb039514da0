shift: 5.0
chunk_frames: 3                 # latent frames
window: null                    # latent frames attended to, the chunk and the sink included
sink: 0                         # first latent frames that never leave the window
span: null                      # the sink follows, staying within this many latent frames; null leaves it at the start
context_sigma: 0.0              # noise on a chunk as it enters the cache, in training
refine: false                   # at inference too, after one more denoising call at that level
