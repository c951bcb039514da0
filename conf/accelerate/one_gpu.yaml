# One GPU. Without FSDP, which would only add a bf16 copy of the weights.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
mixed_precision: "no"
num_machines: 1
num_processes: 1
