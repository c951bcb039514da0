# Add overrides of train.py in Hydra's sweep syntax: seed=0,1,2 'optimizer.lr=choice(1e-6,3e-6)' 'seed=range(3)'
sweep:
  dir: null               # null: sweeps/<named from the overrides>
  launcher: slurm         # or local
  processes: null         # ranks on each node; null is slurm.gpus, or 1
  parallel: null          # trials at once; null is 1 locally, and no limit on Slurm
  dry_run: false
slurm:                    # null leaves a setting to the cluster
  partition: null
  account: null
  time: null
  nodes: 1
  gpus: null              # on each node
  cpus: null              # on each node; null is 8 for each GPU
  memory: null            # on each node, such as 500G; null is 64G for each GPU
  warning_seconds: 600    # before the time limit, save and requeue
  options: []             # more sbatch options, such as ['--qos=low']
