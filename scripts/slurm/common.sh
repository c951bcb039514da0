# Shared by the batch scripts. Reads their arguments into `overrides` and defines `launch` and `requeue`.

if [[ ${1:-} == --array-arguments ]]; then
  mapfile -d '' overrides <"$2/$SLURM_ARRAY_TASK_ID"
else
  overrides=("$@")
fi

# launch MODULE: one accelerate launcher on each node, in the background so that traps can run.
launch() {
  local nodes=$SLURM_JOB_NUM_NODES
  local processes=$((nodes * ${REELMATCH_PROCESSES:-${SLURM_GPUS_ON_NODE:-1}}))
  local options=(--quiet --mixed_precision=no --dynamo_backend=no "--num_machines=$nodes" "--num_processes=$processes")
  if ((nodes > 1)); then
    local first
    first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
    options+=(--multi_gpu "--main_process_ip=$first" "--main_process_port=$((20000 + SLURM_JOB_ID % 10000))")
  elif ((processes > 1)); then
    options+=(--multi_gpu --main_process_port=0)
  fi
  # After SIGTERM the launcher kills its ranks in 30 s, even in mid-save, unless it is told how long Slurm waits.
  local waits
  waits=$({ scontrol show config; scontrol show partition "${SLURM_JOB_PARTITION:-}"; } 2>/dev/null |
    sed -nE 's/.*(KillWait|GraceTime) *= *([0-9]+).*/+\2/p' | tr -d '\n')
  export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-$((30$waits))}
  # The node's rank is only known on the node, hence the inner shell. The overrides stay separate words.
  # shellcheck disable=SC2016
  PYTHONUNBUFFERED=1 srun --ntasks="$nodes" --ntasks-per-node=1 --kill-on-bad-exit=1 \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    bash -c 'exec "$0" -m accelerate.commands.launch --machine_rank="$SLURM_NODEID" "$@"' \
    "$python" "${options[@]}" -m "$1" "${overrides[@]}" &
  launcher=$!
}

# requeue FOLDER MARK: go again, unless MARK, which stands for the work saved so far, stays the same three times.
requeue() {
  local record=$1/.requeues-${SLURM_JOB_ID}
  mkdir -p "$1" && echo "$2" >>"$record"
  if (($(grep -cxF -- "$2" "$record") >= 3)); then
    echo "error: Three attempts in a row ended with nothing new saved. Raise --time, or warn later with --signal." >&2
    exit 1
  fi
  echo "Requeueing job $SLURM_JOB_ID."
  # A bare job id would requeue the whole array when it is also the array's id.
  scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
  exit 0
}
