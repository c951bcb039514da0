_target_: models.text.transformer.TokenEncoder
model: sentence-transformers/all-MiniLM-L6-v2
positions: 12
