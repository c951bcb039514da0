# Several nodes. On each, add --machine_rank and --main_process_ip; num_processes counts all nodes.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2  # the rest is set by the fsdp and precision keys of train.py
mixed_precision: "no"
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
