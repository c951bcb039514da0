"""Networks and sampling. Videos and latents are [batch, channel, frame, row, column]."""
