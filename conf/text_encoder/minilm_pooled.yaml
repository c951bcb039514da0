_target_: models.text.transformer.PooledEncoder
model: sentence-transformers/all-MiniLM-L6-v2
positions: 1
