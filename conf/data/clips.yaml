defaults:
  - base

shapes: null              # with no path and no bank of clips, render this many moving shapes
clips_per_video: 4        # the most that a long video is cut into
held_out: 0.05            # share of the clips
feature_dtype: bfloat16   # on disk: float32 or bfloat16
