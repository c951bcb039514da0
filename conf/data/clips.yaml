path: null                # a folder of videos, or a manifest; null uses the bank in `cache` as it stands
cache: null               # the bank's folder; null: cache/<named from these settings>
shapes: null              # with no path and no bank of clips, render this many moving shapes
root: null                # where a manifest's relative paths start, if not beside it
video_column: null        # null finds the columns by their usual names
caption_column: null
default_caption: null     # for videos without one; null rejects them
clips_per_video: 4        # the most that a long video is cut into
held_out: 0.05            # share of the clips
feature_dtype: bfloat16   # on disk: float32 or bfloat16
workers: null             # decoding threads a rank
memory_limit_gb: 8        # a rank's working memory for fitting a summary
verify: true              # check every shard's checksum at the start
