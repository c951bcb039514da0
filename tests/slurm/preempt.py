"""Runs beside the test cluster: submit a sweep, pre-empt its first trial in mid-training, and wait."""

import subprocess
import sys
from pathlib import Path

from scripts import sweep
from tests.helpers import read_lines, wait_for

sweep.main(sys.argv[1:])
sweep.main(sys.argv[1:])  # while they are queued, this must add nothing
first, _ = read_lines("sweep/submitted.jsonl")
record = Path(first["run"], "metrics.jsonl")
wait_for(lambda: record.exists() and record.stat().st_size > 0)
subprocess.run(["scancel", "--batch", "--signal=USR1", first["job"]], check=True)
wait_for(lambda: not subprocess.run(["sh", "-c", "sleep 1; squeue --noheader"], capture_output=True, check=True).stdout)
