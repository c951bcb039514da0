path: null                # a folder of videos, or a manifest; null uses the bank in `cache` as it stands
mix: null                 # in place of `path`, several sets: [{path: a, weight: 3}, {path: b, weight: 1}]
validation: null          # the held-out clips, in the same forms; null takes them from `path`
cache: null               # the bank's folder; null: cache/<named from these settings>
root: null                # where a manifest's relative paths start, if not beside it
video_column: null        # null finds the columns by their usual names
caption_column: null
default_caption: null     # for videos without one; null rejects them
curate: false             # cut at shots; drop black, frozen and fading stretches; crop bars; split by near-duplicates
prompts: null             # a file of prompts to train on; null uses the clips' captions
bounce: false             # rendered shapes bounce off the edges, so they stay in view for ever
workers: null             # decoding threads a rank
memory_limit_gb: 8        # a rank's working memory for fitting a summary
verify: true              # check every shard's checksum at the start
