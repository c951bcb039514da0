"""docs/plans.md: each Wan recipe on the cards that it is meant for, by the planner."""

from typing import NamedTuple

from trainer.assembly.untrained import untrained
from trainer.cli.commands import Plan
from trainer.planning.footprint import Estimator
from trainer.planning.job_plan import JobPlan
from trainer.planning.rates import USABLE
from trainer.storage.files import size_text
from trainer.tracking.text import duration


class Row(NamedTuple):
    experiment: str
    gpus: int = 8
    card: str = "H100"
    memory_gb: int = 80
    overrides: tuple[str, ...] = ()


ROWS = (
    Row("wan_1_3b_pilot", 1),
    Row("wan_1_3b_24gb", 1, "RTX 4090", 24),
    Row("wan_1_3b_fast", 1),
    *(Row(f"wan_1_3b{kind}") for kind in ("", "_two_step", "_two_encoders", "_image", "_control", "_minwm", "_long")),
    Row("virdm"),
    Row("direct"),
    Row("self_forcing", memory_gb=48, overrides=("data.prompts=prompts.txt",)),
    Row("wan_5b", overrides=("memory.offload=[ema,kept,landmarks,optimizer]",)),
    Row("wan_14b", overrides=("memory.offload=[ema]",)),
    Row("wan_14b_720p"),
)
HEAD = """# Plans for the Wan recipes

`make plans` writes this page from the planner. **These are estimates, not measurements.** The time is that of the
whole job, with {clips:,} clips unless the row samples its own. See [the method](clusters.md#plan).

| `experiment=` | GPUs | Peak on each | Host, a rank | PFLOP an update | Traffic, a rank | Time | Bank | Run folder |
|---|---|---|---|---|---|---|---|---|"""


def line_of(row: Row) -> str:
    blueprint = untrained([f"experiment={row.experiment}", *row.overrides], row.gpus)
    job = JobPlan(blueprint, Estimator(row.gpus), Plan().clips)
    figures, fits = job.figures(), job.peak <= USABLE * row.memory_gb * 1e9
    cells = [
        f"`{' '.join([row.experiment, *map(repr, row.overrides)])}`",
        f"{row.gpus} of {row.memory_gb} GB",
        f"{job.peak / 1e9:.1f} GB" + ("" if fits else ", which does not fit"),
        size_text(1e9 * figures["host_memory_gb"]),
        f"{figures['pflop']:,.0f}",
        size_text(sum(job.main.traffic.values())),
        f"{duration(3600 * job.hours(row.card))} on {row.card}",
        *map(size_text, job.disk.values()),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(HEAD.format(clips=Plan().clips))
    for one in ROWS:
        print(line_of(one), flush=True)
