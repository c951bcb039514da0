# Add overrides of train.py for all the arms, such as experiment=demo_play or data.path=my_clips.
defaults:
  - sweep
  - _self_

arms: [flow, matching]    # also dmd, matching+dmd, or a list of overrides. Differences are from the first
seeds: [0, 1, 2]
out: ???                  # a folder for the runs and the tables
equal: flops              # or seconds: what each arm gets the same of, after adaptation
budget: null              # that many FLOPs or seconds; null is what the recipe itself takes
sweep:                    # these, and slurm.*, are as for scripts.sweep
  launcher: local         # or slurm; the command then waits for its jobs, and goes on from there if run again
