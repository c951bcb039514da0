_target_: models.text.transformer.SentenceEncoder
model: google/siglip2-so400m-patch16-256
positions: 64
punctuation: false        # stripped, as the releases do through open_clip
