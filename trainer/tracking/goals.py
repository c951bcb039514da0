"""What each score means, and which way it should go. `make docs` writes them to docs/scores.md."""

from collections.abc import Mapping

LOWER, HIGHER, LIKE_REAL = "Lower is better.", "Higher is better.", "Best near real clips."
LAST, PICTURE = "last/", "picture/"
GOALS = {
    "mmd": (LOWER, "Distance from the held-out clips in an encoder of the loss, so training can game it."),
    "judge": (LOWER, "The same in an encoder that is in no loss, at the median bandwidth and without prompts."),
    "frechet": (LOWER, "Frechet distance in a judge's features. It compares only at equal sample sizes."),
    "frechet_videos": ("", "Videos in the Frechet distance."),
    "frechet_clips": ("", "Held-out clips in the Frechet distance."),
    "fvd": (LOWER, "Frechet video distance, in the pooled features of the weights that it is named for."),
    "jedi": (LOWER, "JEDi's polynomial MMD, in the pooled features of the weights that it is named for."),
    "patch_distance": (LOWER, "Distance between small patches of pixels: colour, grain and sharpness."),
    "precision": (HIGHER, "Share of the videos that lie among real clips."),
    "coverage": (HIGHER, "Share of the real clips that have a video near them."),
    "prompt_following": (HIGHER, "How often a video is nearer to its own caption's clips. Chance is 0.5."),
    "motion": (LIKE_REAL, "Change between frames, over that of held-out clips."),
    "chunk_jump": (LIKE_REAL, "Change across chunks, over that within them."),
    "picture/jump": (LIKE_REAL, "Change from a given picture to the next frame, over a real clip's."),
    "diversity": (LIKE_REAL, "Distance between videos of one caption, over that between clips. Near 0 is collapse."),
    "nearest_reference": (
        LIKE_REAL,
        "Distance to the nearest training clip, over a held-out clip's. Near 0 is copying.",
    ),
    "reach": (LIKE_REAL, "How well the kernel links the videos to real clips. Near 0, it cannot draw them in."),
    "shapes/present": (HIGHER, "Share of videos with one moving shape of the captioned colour."),
    "shapes": (HIGHER, "Share of videos whose shape, colour or direction is as captioned, read from the pixels."),
    "replay": (
        LOWER,
        "Mean pixel error that many frames after a held-out start: under its own controls (`error`), under another "
        "clip's (`shuffled`), and of the start repeated (`still`).",
    ),
    "replay/gain": (
        HIGHER,
        "Share of the error under shuffled controls that the right ones remove. At 0, they are ignored.",
    ),
    "reward": (HIGHER, "The mean of a reward; without a name, their weighted sum."),
    "update": (HIGHER, "As eval.metric, it makes the last weights the best."),
}
PREFIXES = {LAST: "In the last window of long videos.", PICTURE: "Of videos that start from a picture."}


def _looked_up(score: str) -> tuple[str, str]:
    if score not in GOALS and (prefix := next((one for one in PREFIXES if score.startswith(one)), None)):
        goal, text = _looked_up(score.removeprefix(prefix))
        return goal, f"{PREFIXES[prefix]} {text}"
    return GOALS.get(score) or GOALS.get(score.partition("/")[0], ("", ""))


def meaning(score: str) -> str:
    return " ".join(reversed(_looked_up(score))).strip()


def badness(metric: str, value: float, floor: Mapping[str, float]) -> float:
    """A score as a number to minimise."""
    goal = _looked_up(metric)[0]
    if goal == LIKE_REAL:
        return abs(value - floor.get(metric.removeprefix(LAST), 1.0))
    return -value if goal == HIGHER else value


def as_markdown() -> str:
    rows = [f"| `{name}` | {meaning(name)} |" for name in GOALS] + [
        f"| `{p}<score>` | {t} |" for p, t in PREFIXES.items()
    ]
    head = "# The scores\n\n<!-- `make docs` writes this page from trainer/tracking/goals.py. -->\n"
    note = "`mmd`, `judge` and `frechet` also come for each entry, as in `mmd/pixels`."
    return "\n".join(
        [head, f"{note} [Evaluation](evaluation.md) has the method.\n", "| Score | Meaning |\n|---|---|", *rows, ""]
    )


if __name__ == "__main__":
    print(as_markdown(), end="")
