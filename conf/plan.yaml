# Add the overrides of the run to plan, such as experiment=wan_1_3b.
out: null                 # a JSON file
gpus: 1
gpu_memory_gb: 80
clips: 5000               # in the bank, for the disk estimate
search: true              # if it does not fit, look for settings that do
