_target_: models.text.transformer.SentenceEncoder
model: sentence-transformers/all-MiniLM-L6-v2
positions: 256
