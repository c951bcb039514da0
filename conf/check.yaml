# Add the overrides of the run to check, such as experiment=wan_1_3b data.path=clips.
out: null                 # a JSON file; the sample video is saved beside it, or else as check_sample.mp4
