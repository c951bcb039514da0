"""What each score means, and which way it should go. `make docs` writes them to docs/scores.md."""

from collections.abc import Collection, Mapping

LOWER, HIGHER, LIKE_REAL = "Lower is better.", "Higher is better.", "It should be near the value of real clips."
LAST, PICTURE = "last/", "picture/"
GOALS = {
    "mmd": (LOWER, "The distance to the held-out references in an encoder of the loss, which training can game."),
    "judge": (LOWER, "The distance to the held-out references, as a network sees it that took no part in training."),
    "frechet": (LOWER, "The Frechet distance in a judge's features. It compares only at equal sample sizes."),
    "frechet_videos": ("", "The number of samples in the Frechet distance."),
    "frechet_clips": ("", "The number of held-out references in the Frechet distance."),
    "fvd": (LOWER, "The Frechet video distance, in the pooled features of the weights that it is named for."),
    "jedi": (LOWER, "JEDi's polynomial MMD, in the pooled features of the weights that it is named for."),
    "patch_distance": (LOWER, "How much small patches differ from real ones in colour, grain and sharpness."),
    "precision": (HIGHER, "The share of the samples that look like some real reference."),
    "coverage": (HIGHER, "The share of the real references that some sample looks like."),
    "prompt_following": (HIGHER, "How often a sample is nearer to the references of its own caption. Chance is 0.5."),
    "motion": (LIKE_REAL, "How much the frames change, where held-out clips have 1."),
    "chunk_jump": (LIKE_REAL, "The change from one chunk to the next, divided by the change within a chunk."),
    "picture/jump": (LIKE_REAL, "The change from a given picture to the next frame, where held-out clips have 1."),
    "diversity": (LIKE_REAL, "How much the samples of one caption differ from each other. Near 0 is collapse."),
    "nearest_reference": (
        LIKE_REAL,
        "The distance to the nearest training reference, where held-out ones have 1. Near 0 is copying.",
    ),
    "reach": (LIKE_REAL, "How strongly the kernel links the samples to real ones. Near 0, it cannot draw them in."),
    "shapes/present": (HIGHER, "The share of the videos with one moving shape of the captioned colour."),
    "shapes": (HIGHER, "The share of the videos in which this property is as captioned, read from the pixels."),
    "psnr_over_frozen": (
        HIGHER,
        "By how many dB the first 32 predicted frames of a held-out recording beat the last given frame, frozen.",
    ),
    "psnr": (HIGHER, "The PSNR in dB, that many frames into the prediction of a held-out recording."),
    "ssim": (HIGHER, "The SSIM, that many frames into the prediction of a held-out recording."),
    "lpips": (LOWER, "The LPIPS, that many frames into the prediction of a held-out recording."),
    "frozen_psnr": ("", "The PSNR in dB of the last given frame, frozen for that many frames."),
    "frozen_ssim": ("", "The SSIM of the last given frame, frozen for that many frames."),
    "frozen_lpips": ("", "The LPIPS of the last given frame, frozen for that many frames."),
    "replay": (
        LOWER,
        "The mean pixel error that many frames after a held-out start: under its own controls (`error`), under another "
        "clip's (`shuffled`), and of the frozen start (`still`).",
    ),
    "replay/gain": (HIGHER, "The share of the error under wrong controls that the right ones remove."),
    "reward": (HIGHER, "The mean of a reward. Without a name, it is the weighted sum of all the rewards."),
    "update": (HIGHER, "As eval.metric, this makes the last weights the best."),
}
BY_HORIZON = ("psnr", "frozen_psnr", "ssim", "frozen_ssim", "lpips", "frozen_lpips")
SHARES = ("precision", "coverage", "prompt_following", "shapes")
# The scores that a reader sees first, in order, under plain names.
TITLES = {
    "psnr_over_frozen": "Prediction",
    "judge": "Distance to real",
    "replay/gain": "Obedience to controls",
    "shapes/shape": "Shape as captioned",
    "motion": "Motion",
    "last/judge": "Distance to real, late",
    "coverage": "Coverage",
    "precision": "Precision",
    "patch_distance": "Texture distance",
    "nearest_reference": "Novelty",
}
MOST_MAIN = 5
PREFIXES = {
    LAST: "This is measured at the end of long videos.",
    PICTURE: "This is measured on videos that start from a picture.",
}


def _looked_up(score: str) -> tuple[str, str]:
    if score not in GOALS and (prefix := next((one for one in PREFIXES if score.startswith(one)), None)):
        goal, text = _looked_up(score.removeprefix(prefix))
        return goal, f"{text} {PREFIXES[prefix]}"
    return GOALS.get(score) or GOALS.get(score.partition("/")[0], ("", ""))


def meaning(score: str) -> str:
    return " ".join(reversed(_looked_up(score))).strip()


def direction(score: str) -> str:
    return _looked_up(score)[0]


def titled(score: str) -> str:
    """With the name that metrics.jsonl and wandb use."""
    return f"{TITLES[score]} ({score})" if score in TITLES else score


def is_share(score: str) -> bool:
    return score.removeprefix(LAST).removeprefix(PICTURE).partition("/")[0] in SHARES


def main_scores(scores: Collection[str]) -> list[str]:
    """The few that come first, and any reward, since the user asked for that."""
    rewards = [name for name in scores if name.startswith("reward/")]
    return [*[name for name in TITLES if name in scores][:MOST_MAIN], *rewards]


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
