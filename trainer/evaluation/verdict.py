"""Saying plainly whether training worked, by measures that are in no loss."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainer.evaluation.fidelity import OVER_FROZEN
from trainer.evaluation.replays import GAIN
from trainer.tracking.goals import LAST, PICTURE
from trainer.tracking.text import rounded, steps_text

OUTSIDE = {"judge": "the judge's MMD", "patch_distance": "the patch distance"}
STANDARD_ERRORS = 2
# A grade for each rung of the yardstick that the samples do not fall behind, and one for falling behind them all.
GRADES = ("like real clips", "near", "rough", "far", "unlike")
PASSING = GRADES[:2]
IN_WORDS = {
    "like real clips": "score as well as real ones",
    "near": "come near to real ones",
    "rough": "are only roughly like real ones",
    "far": "are far from real ones",
    "unlike": "are unlike real ones",
}
MOTION = 1.5  # how many times more, or less, the videos may change than real clips
LEAST_AS_CAPTIONED = 0.5
LEAST_GAIN = 0.03
LEAST_NEIGHBOURS = 0.2  # of the precision and the coverage that real clips have
ERROR, STILL = "replay/error_", "replay/still_"
LEAST_CLOSED = 0.9  # of the gap between a pretrained model at the student's steps and at its own
SPLIT_IN_TIME = "The held-out clips are other stretches of the training videos, so this says little of new ones."
PLACES = {"": "", PICTURE: " that start from a picture", LAST: ", at their end"}

ScoreMap = Mapping[str, float]
Row = Mapping[str, Any]
Yardstick = Sequence[Row]  # real clips, then ever more blurred: each rung's `side` and `scores` by caption


def verdict(
    initial: ScoreMap,
    best: ScoreMap,
    floor: ScoreMap,
    yardstick: Yardstick = (),
    by_caption: Mapping[str, ScoreMap] | None = None,
    comparison: Sequence[Row] | None = None,
    split_in_time: bool | None = None,
) -> dict[str, Any]:
    """The `answer` is one sentence, and the `reasons` follow it. The `text` has both."""
    name = "judge" if "judge" in best else "patch_distance"
    if name not in best:
        return _said(False, "Training failed: the student's samples are not finite", [], GRADES[-1], [])
    faults, grade = list(_faults(initial, best, floor)), "ungraded"
    table: list[list[str]] = []
    reasons = [_progress(name, initial, best, floor)]
    if rungs := _rungs(yardstick, "", name):
        rungs[0] = floor.get(name, rungs[0])
        grade, graded_faults, table = _graded(name, best, floor, yardstick, rungs, by_caption or {})
        faults += graded_faults
        reasons.append(_standing(grade, yardstick, rungs))
    else:
        reasons.append("a grade needs blurred copies of the clips, which a run makes when it has data.path")
    if split_in_time:
        reasons.append(SPLIT_IN_TIME)
    if comparison:
        is_good, finding = _beside_original(comparison, name)
    elif grade in PASSING and OVER_FROZEN in best:
        is_good = True
        finding = f"the student predicts unseen recordings {rounded(best, OVER_FROZEN)} dB better than a frozen frame"
    elif rungs:
        is_good, finding = grade in PASSING, f"the student's samples {IN_WORDS[grade]}"
    elif faults:
        is_good, finding = False, faults.pop(0)
    else:
        return _said(False, "Whether training worked is not known, since there is no grade", reasons, grade, table)
    if is_good and not faults:
        return _said(True, f"Training worked: {finding}", reasons, grade, table)
    shortfall = faults.pop(0) if is_good else finding
    if is_good and comparison:
        reasons.insert(0, finding)
    return _said(False, f"Training fell short: {shortfall}", [*faults, *reasons], grade, table)


def _said(is_ok: bool, answer: str, reasons: Sequence[str], grade: str, table: list[list[str]]) -> dict[str, Any]:
    answer, *sentences = (f"{one[0].upper()}{one[1:].removesuffix('.')}." for one in (answer, *reasons))
    text = " ".join([answer, *sentences])
    return {"ok": is_ok, "answer": answer, "reasons": sentences, "text": text, "grade": grade, "table": table}


def _started_frozen(initial: ScoreMap) -> bool:
    """A student that starts by repeating a given picture looks real from the first."""
    return PICTURE + "jump" in initial and any(_motion_fault(initial.get("motion"), 1.0, ""))


def _progress(name: str, initial: ScoreMap, best: ScoreMap, floor: ScoreMap) -> str:
    start = f"went from {rounded(initial, name)} to" if name in initial and not _started_frozen(initial) else "is"
    real = f", and real clips score {rounded(floor, name)}" if name in floor else ""
    return f"{OUTSIDE[name]}, for which lower is better, {start} {rounded(best, name)}{real}"


def _standing(grade: str, yardstick: Yardstick, rungs: Sequence[float]) -> str:
    place = GRADES.index(grade)
    told = f'the grade is "{grade}", on a scale from "{GRADES[0]}" through {", ".join(GRADES[1:-1])} to {GRADES[-1]}'
    if not place:
        return told
    side, value = yardstick[min(place, len(rungs) - 1)]["side"], rungs[min(place, len(rungs) - 1)]
    relation = "better" if place < len(rungs) else "worse"
    return f"{told}. The samples score {relation} than real clips blurred to {side} pixels, which have {value:.2g}"


def _graded(
    name: str,
    best: ScoreMap,
    floor: ScoreMap,
    yardstick: Yardstick,
    rungs: Sequence[float],
    by_caption: Mapping[str, ScoreMap],
) -> tuple[str, list[str], list[list[str]]]:
    """The grade, the faults that the yardstick shows, and a table with a row for each caption."""
    noise = _noise(name, best, floor)
    grade = _grade(best[name], rungs, noise)
    groups = {c: s for c, s in by_caption.items() if c and name in s and _rungs(yardstick, c, name)}
    grades = {c: _grade(s[name], _rungs(yardstick, c, name), noise * len(groups) ** 0.5) for c, s in groups.items()}
    faults = _faults_by_caption(groups, grades if grade in PASSING else {}, yardstick)
    end = _grade(best.get(LAST + name, best[name]), rungs, noise)
    if grade in PASSING and end not in PASSING:
        faults.append(f"long videos drift, and at their end they {IN_WORDS[end]}")
    coarsest = _rungs(yardstick, "", "patch_distance")[-1] + _noise("patch_distance", best, floor)
    if name == "judge" and best["patch_distance"] > coarsest:
        faults.append(f"the colours or the grain are off, with a patch distance of {rounded(best, 'patch_distance')}")
    table = [["caption", "grade", "after", "real", *(f"blurred to {rung['side']} pixels" for rung in yardstick[1:])]]
    real = rounded(floor, name) or f"{rungs[0]:.2g}"
    table.append(["all", grade, rounded(best, name), real, *(f"{value:.2g}" for value in rungs[1:])])
    for caption, scores in groups.items():
        values = (scores[name], *_rungs(yardstick, caption, name))
        table.append([caption, grades[caption], *(f"{value:.2g}" for value in values)])
    return grade, faults, table


def _beside_original(comparison: Sequence[Row], name: str) -> tuple[bool, str]:
    """Whether the student can stand in for the full sampler of the model that it came from, and a clause on that."""
    full, few, _, student = comparison
    goal, start, reached = (row["scores"].get(name, math.nan) for row in (full, few, student))
    closed = (start - reached) / (start - goal) if start > goal else math.nan
    original = f"the original at {steps_text(full['steps'])}"
    is_level = reached <= goal + _noise(name, full["scores"], student["scores"])
    if is_level:
        standing = f"scores as well as {original}"
    elif closed > 0:
        standing = f"closes {closed:.0%} of the gap to {original}"
    else:
        standing = f"is no nearer to {original} than the original is at as few"
    speed = f"{full['seconds'] / student['seconds']:.1f} times as fast"
    text = f"at {steps_text(student['steps'])} the student {standing}, and it is {speed}"
    return is_level or closed >= LEAST_CLOSED, text


def _noise(name: str, *scores: ScoreMap) -> float:
    return STANDARD_ERRORS * math.hypot(*(one.get(f"stderr/{name}", 0.0) for one in scores))


def _rungs(yardstick: Yardstick, caption: str, name: str) -> list[float]:
    values = [rung["scores"].get(caption, {}).get(name) for rung in yardstick]
    return [] if None in values else values


def _grade(value: float, rungs: Sequence[float], noise: float) -> str:
    """Noise can make videos like real clips, but not carry them past clips that are blurred twice."""
    limits = [min(rungs[0] + noise, max(rungs[:3])), *rungs[1:], math.inf]
    return next(grade for grade, limit in zip(GRADES, limits, strict=True) if value <= limit)


def _motion_fault(motion: float | None, real: float, where: str) -> Iterator[str]:
    """Held-out clips score 1 and training clips score `real`. Anything between them is real motion."""
    if motion is not None and not min(real, 1) / MOTION <= motion <= max(real, 1) * MOTION:
        yield f"the videos{where} change {motion:.0%} as much as real ones"


def _faults(initial: ScoreMap, best: ScoreMap, floor: ScoreMap) -> Iterator[str]:
    yield from _prediction_faults(best)
    yield from _motion_fault(best.get("motion"), floor.get("motion", 1.0), "")
    yield from _motion_fault(best.get(LAST + "motion"), floor.get("motion", 1.0), ", at their end,")
    for name, label in OUTSIDE.items():
        is_unreal = name in best and best[name] - max(floor.get(name, 0.0), 0.0) > _noise(name, best, floor)
        if is_unreal and not _started_frozen(initial) and best[name] >= initial.get(name, math.inf):
            yield f"by {label} the samples are no nearer to real ones than they were at the start"
    for name, fault in (("precision", "few samples look like real ones"), ("coverage", "the samples lack variety")):
        least = LEAST_NEIGHBOURS * (floor.get(name, 0.0) - _noise(name, floor))
        if name in best and best[name] + _noise(name, best) < least:
            yield f"{fault}, with a {name} of {rounded(best, name)} where real clips have {rounded(floor, name)}"
    for name, share in best.items():
        where, is_shapes, what = name.rpartition("shapes/")
        if is_shapes and where in PLACES and what != "present" and share < LEAST_AS_CAPTIONED:
            yield f"the {what} is as captioned in only {share:.0%} of the videos{PLACES[where]}"


def _prediction_faults(best: ScoreMap) -> Iterator[str]:
    if best.get(GAIN, math.inf) <= max(LEAST_GAIN, _noise(GAIN, best)):
        yield f"the videos ignore their controls, since the right ones remove only {best[GAIN]:.0%} of the error"
    horizon = max((int(name.removeprefix(STILL)) for name in best if name.startswith(STILL)), default=None)
    if OVER_FROZEN in best:
        is_no_better = best[OVER_FROZEN] <= 0
    else:
        is_no_better = horizon is not None and best.get(f"{ERROR}{horizon}", math.inf) >= best[f"{STILL}{horizon}"]
    if is_no_better:
        yield "the student predicts held-out frames no better than a frozen frame does"


def quoted(caption: str) -> str:
    """As the verdict names it."""
    return f'"{caption[:60]}"'


def _faults_by_caption(groups: Mapping[str, ScoreMap], grades: Mapping[str, str], yardstick: Yardstick) -> list[str]:
    faults = [f"the samples of {quoted(c)} {IN_WORDS[grade]}" for c, grade in grades.items() if grade not in PASSING]
    for caption, scores in groups.items():
        real = (_rungs(yardstick, caption, "motion") or [1])[0]
        faults += _motion_fault(scores.get("motion"), real, f" of {quoted(caption)}")
    if len(faults) > 3:
        faults[3:] = [f"single captions have {len(faults) - 3} more such faults"]
    return faults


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
                    f"training encoders fell, but {label} rose. Look at the videos; add an encoder, add continuation, "
                    "or lower optimizer.lr."
                )
    return None
