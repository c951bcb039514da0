# One node. Add --num_processes for another number of GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2  # the rest is set by the fsdp and precision keys of train.py
mixed_precision: "no"
num_machines: 1
num_processes: 8
main_process_port: 0
