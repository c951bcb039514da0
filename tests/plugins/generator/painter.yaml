_target_: my_parts.Painter
checkpoint: random
key: null
architecture: {width: 5}
