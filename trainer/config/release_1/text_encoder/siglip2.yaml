_target_: models.text.transformer.SentenceEncoder
model: google/siglip2-so400m-patch14-384
positions: 64
