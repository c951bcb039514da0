"""What an update is made of. Ranks and microbatch size only decide who does which part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from trainer.runtime.seeding import derive, random_state

Item = TypeVar("Item")


@dataclass(frozen=True)
class Microbatch:
    ids: list[int]  # positions in the global batch
    exit_index: int
    selected: bool


def batches(items: Sequence[Item], size: int) -> list[list[Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def draw_clips(seed: int, purpose: str, update: int, count: int, available: int) -> list[int]:
    """The next `count` clips of a shuffled pass over the data, in random order."""
    start = (update - 1) * count
    passes = range(start // available, (start + count - 1) // available + 1)
    order = [int(clip) for n in passes for clip in random_state(seed, purpose, n).permutation(available)]
    clips = order[start % available :][:count]
    return [clips[index] for index in random_state(seed, purpose, "order", update).permutation(count)]


@dataclass(frozen=True)
class BatchPlan:
    """The last `gradient` positions are differentiated.

    Prompts and noise are exchangeable over positions, so that subset is uniform.
    """

    seed: int
    population: int
    gradient: int
    groups: int
    exits: int

    @property
    def selected(self) -> range:
        return range(self.population - self.gradient, self.population)

    def noise_seeds(self, update: int, ids: Sequence[int]) -> list[int]:
        return [derive(self.seed, "noise", update, position) for position in ids]

    def microbatches(self, update: int, rank: int, ranks: int, size: int) -> list[Microbatch]:
        """This rank's work. Every rank gets the same sequence of sizes and exits, as FSDP needs."""
        work = []
        for selected, positions in ((False, range(self.selected.start)), (True, self.selected)):
            if not positions:
                continue
            random = random_state(self.seed, "exits", update, int(selected))
            # Whole permutations, so that the mix is exact when there is a group for every exit.
            exits = [int(index) for _ in range(0, self.groups, self.exits) for index in random.permutation(self.exits)]
            for group, exit_index in zip(batches(positions, len(positions) // self.groups), exits, strict=False):
                work += [Microbatch(ids, exit_index, selected) for ids in batches(group[rank::ranks], size)]
        return work
