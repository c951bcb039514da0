#!/usr/bin/env bash
#SBATCH --job-name=reelmatch
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@600
#
# sbatch --partition=P --account=A --nodes=N --gpus-per-node=G --time=T scripts/slurm/train.sbatch [overrides]
# On the warning signal the run saves and the job is requeued. Exits 0 if finished, 3 if stopped, 1 if failed.

warned=0
trap 'warned=1' USR1
set -uo pipefail
python=${REELMATCH_PYTHON:-python}
# Slurm runs a copy of this file, so its neighbour is found through the installed package.
folder=$("$python" -c "import scripts; print(scripts.__path__[0])") || exit 1
source "$folder/slurm/common.sh"

status=$("$python" -m scripts.status "${overrides[@]}") || exit 1
run=${status#* }
saved() { grep -o '"update": [0-9]*' "$run/status.json" 2>/dev/null || echo none; }
((warned)) && requeue "$run" "$(saved)"
# The launcher would die of SIGUSR1 and orphan its ranks, so they are told through the stop file. A run that is
# only starting removes that file, so it is made again until the launcher ends.
ask_to_stop() { while kill -0 "$launcher" 2>/dev/null; do mkdir -p "$run" && touch "$run/STOP"; sleep 2; done; }
# Slurm sends SIGTERM to the ranks as well; staying alive gives them the grace time to save.
terminated=0
trap 'terminated=1' TERM

launch train
while true; do
  ((warned)) && ask_to_stop
  wait "$launcher"
  code=$?
  kill -0 "$launcher" 2>/dev/null || break  # otherwise a signal interrupted the wait
done
rm -f "$run/STOP"

status=$("$python" -m scripts.status "${overrides[@]}")
echo "The run is ${status%% *}: $run"
case ${status%% *} in
  finished) exit $((code != 0)) ;;
  stopped)
    ((code == 0 || terminated)) || exit 1  # this attempt was refused; the state is an earlier one's
    # A stop file made by the user means stop; the warning and the run's own time limit mean carry on.
    if ((warned)) || grep -q '"the time limit"' "$run/status.json"; then requeue "$run" "$(saved)"; fi
    exit 3
    ;;
  *) exit 1 ;;
esac
