_target_: models.text.nothing.NoText
width: 8
positions: 1
