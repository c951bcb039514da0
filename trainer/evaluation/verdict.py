"""Saying plainly whether the chosen weights make videos like the references, by measures that are in no loss."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainer.evaluation.scores import LAST

OUTSIDE = {"judge": "the judge's MMD", "patch_distance": "the patch distance"}
STANDARD_ERRORS = 2


# How far above real clips' score a distance may end. docs/evaluation.md says where these come from.
FAR = {"judge": 0.25, "patch_distance": 0.05}
LEAST_MOTION = 0.5  # of the real clips'
LEAST_AS_CAPTIONED = 0.5
PLACES = {"": "", "picture/": " that start from a picture", LAST: ", at their end"}

ScoreMap = Mapping[str, float]


def verdict(initial: ScoreMap, best: ScoreMap, floor: ScoreMap) -> dict[str, Any]:
    faults = list(_faults(initial, best, floor))
    if faults:
        text = f"The best weights do NOT match the references: {'; '.join(faults)}. Look at the videos before use."
    else:
        moves = [
            f"{OUTSIDE[n]} went from {initial[n]:.3g} to {best[n]:.3g}" for n in OUTSIDE if n in initial and n in best
        ]
        text = f"The best weights are near the references by the measures outside the loss: {', and '.join(moves)}."
    return {"ok": not faults, "text": text}


def _faults(initial: ScoreMap, best: ScoreMap, floor: ScoreMap) -> Iterator[str]:
    if "patch_distance" not in best:
        yield "their videos are not finite"
    for name, label in OUTSIDE.items():
        if name not in best:
            continue
        real = max(floor.get(name, 0.0), 0.0)
        noise = STANDARD_ERRORS * math.hypot(*(scores.get(f"stderr/{name}", 0.0) for scores in (best, floor)))
        if best[name] - real > FAR[name]:
            yield f"{label} is still {best[name]:.3g}, where real clips score {real:.3g}"
        elif best[name] >= initial.get(name, math.inf) and best[name] - real > noise:
            yield f"{label} is {best[name]:.3g}, no nearer than the {initial[name]:.3g} of the start"
    if best.get("motion", math.inf) < LEAST_MOTION * floor.get("motion", 1.0):
        yield f"the videos change only {best['motion']:.0%} as much as real ones"
    for name, share in best.items():
        where, is_shapes, what = name.rpartition("shapes/")
        if is_shapes and where in PLACES and what != "present" and share < LEAST_AS_CAPTIONED:
            yield f"the {what} is as captioned in only {share:.0%} of the videos{PLACES[where]}"
    for name, label in OUTSIDE.items():
        if best.get(LAST + name, -math.inf) - max(floor.get(name, 0.0), 0.0) > FAR[name]:
            yield f"they drift, and {label} ends at {best[LAST + name]:.3g}"


def gaming_warning(history: Sequence[Mapping[str, float]]) -> str | None:
    """Compare the last evaluation with each earlier one. A change must exceed its uncertainty."""
    *earlier, now = history

    def rise(name: str, then: Mapping[str, float]) -> float:
        """In standard errors; NaN, which compares false, where a score is absent."""
        error = math.hypot(now.get(f"stderr/{name}", math.nan), then.get(f"stderr/{name}", math.nan))
        return (now.get(name, math.nan) - then.get(name, math.nan)) / max(error, 1e-12)

    for then in earlier:
        for name, label in OUTSIDE.items():
            if rise("mmd", then) < 0 and rise(name, then) > STANDARD_ERRORS:
                return (
                    f"The encoders are being gamed: from update {then['update']} to {now['update']}, the MMD in the "
                    f"training encoders fell from {then['mmd']:.3g} to {now['mmd']:.3g}, but {label} rose from "
                    f"{then[name]:.3g} to {now[name]:.3g}. Look at the videos; add an encoder, add continuation, "
                    "or lower optimizer.lr."
                )
    return None
