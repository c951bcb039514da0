# A small random UMT5 on bytes, for runs that download nothing.
_target_: models.text.transformer.TokenEncoder
model: random
positions: 32
architecture: {model_type: umt5, vocab_size: 384, d_model: 16, d_kv: 8, d_ff: 16, num_layers: 1, num_heads: 2}
