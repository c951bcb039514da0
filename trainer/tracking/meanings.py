"""What each score means, and which way is better, for readers of a report."""

LOWER, HIGHER, LIKE_REAL = "Lower is better.", "Higher is better.", "Best near real clips."
MEANINGS = {
    "mmd": f"Distance from the held-out clips in an encoder of the loss, so training can game it. {LOWER}",
    "judge": f"Distance from the held-out clips in an encoder that is in no loss. {LOWER}",
    "frechet": f"Frechet distance in the judge's features. It compares only at equal sample sizes. {LOWER}",
    "frechet_videos": "Videos in the Frechet distance.",
    "frechet_clips": "Held-out clips in the Frechet distance.",
    "patch_distance": f"Distance between small patches of pixels: colour, grain and sharpness. {LOWER}",
    "precision": f"Share of the videos that lie among real clips. {HIGHER}",
    "coverage": f"Share of the real clips that have a video near them. {HIGHER}",
    "motion": f"Change between frames, over that of held-out clips. {LIKE_REAL}",
    "chunk_jump": f"Change across chunks, over that within them. {LIKE_REAL}",
    "picture/jump": f"Change from a given picture to the next frame, over a real clip's. {LIKE_REAL}",
    "diversity": f"How far apart videos of one caption are. Near 0 is collapse. {LIKE_REAL}",
    "prompt_following": f"How often a video is nearer to its own caption's clips. Chance is 0.5. {HIGHER}",
    "nearest_reference": f"Distance to the nearest training clip. Near 0 is copying. {LIKE_REAL}",
    "reach": f"How well the kernel links the videos to real clips. Near 0, it cannot draw them in. {LIKE_REAL}",
    "shapes/present": f"Share of videos with one moving shape of the captioned colour. {HIGHER}",
    "shapes": f"Share of videos where this is as captioned, read from the pixels. {HIGHER}",
    "reward": f"The mean of this reward. {HIGHER}",
}
PREFIXES = {"last/": "In the last window of long videos. ", "picture/": "Of videos that start from a picture. "}


def meaning(score: str) -> str:
    if score in MEANINGS:
        return MEANINGS[score]
    if prefix := next((prefix for prefix in PREFIXES if score.startswith(prefix)), None):
        return PREFIXES[prefix] + meaning(score.removeprefix(prefix))
    return MEANINGS.get(score.partition("/")[0], "")
