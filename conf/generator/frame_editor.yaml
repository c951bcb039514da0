_target_: models.generators.frame_editor.FrameEditor
checkpoint: random
key: null
architecture:
  widths: [32, 48, 64]    # on 16, 8 and 4 patches a side
  patch_size: [1, 4, 4]
