_target_: models.codecs.fitted.ConvCodec
channels: 8
width: 48
steps: 6000               # of its fit to the training clips
batch: 16                 # frames a step
noise: 0.4                # up to this much on the latents, so that the decoder forgives the student's errors
adversarial: 0.03         # the weight of a critic of patches, against blur
