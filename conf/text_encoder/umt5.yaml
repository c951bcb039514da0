_target_: models.text.transformer.TokenEncoder
model: ${wan}
positions: 512
dtype: bfloat16
