"""The gaps between microbatches, where progress is shown and a run may stop."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


class Pacer:
    def __init__(self) -> None:
        # Called with the activity and the share of it that is done, at the same points on every rank. It may raise.
        self.listener: Callable[[str, float], None] = lambda _activity, _share: None

    def __call__(self, activity: str, work: Sequence[Item]) -> Iterator[Item]:
        for done, item in enumerate(work):
            self.listener(activity, done / len(work))
            yield item


class SamplingPacer(Pacer):
    """Does only the first and the last microbatch, and counts what those between would have added to a meter."""

    def __init__(self, meter: Callable[[], float]) -> None:
        self.meter, self.left_out = meter, 0.0

    def __call__(self, activity: str, work: Sequence[Item]) -> Iterator[Item]:
        if len(work) > 1:
            before = self.meter()
            yield work[0]
            self.left_out += (self.meter() - before) * (len(work) - 2)
        yield from work[-1:]
