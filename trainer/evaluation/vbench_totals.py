"""VBench's quality, semantic and total scores, from its 16 dimensions. The constants are those of its leaderboard."""

from collections.abc import Mapping

DYNAMIC = "dynamic_degree"
# Each dimension's range, which is mapped to 0..1.
QUALITY = {
    "subject_consistency": (0.1462, 1.0),
    "background_consistency": (0.2615, 1.0),
    "temporal_flickering": (0.6293, 1.0),
    "motion_smoothness": (0.706, 0.9975),
    **dict.fromkeys((DYNAMIC, "aesthetic_quality", "imaging_quality"), (0.0, 1.0)),
}
SEMANTIC = {
    **dict.fromkeys(("object_class", "multiple_objects", "human_action", "color", "spatial_relationship"), (0.0, 1.0)),
    "scene": (0.0, 0.8222),
    "appearance_style": (0.0009, 0.2855),
    **dict.fromkeys(("temporal_style", "overall_consistency"), (0.0, 0.364)),
}
DIMENSIONS = QUALITY | SEMANTIC


def totals(scores: Mapping[str, float]) -> dict[str, float]:
    """In percent, from scores in 0..1."""

    def mean(ranges: Mapping[str, tuple[float, float]], dynamic_weight: float = 0.5) -> float:
        weights = {name: dynamic_weight if name == DYNAMIC else 1.0 for name in ranges}
        parts = (weights[name] * (scores[name] - low) / (high - low) for name, (low, high) in ranges.items())
        return 100 * sum(parts) / sum(weights.values())

    return {
        "total": 0.8 * mean(QUALITY) + 0.2 * mean(SEMANTIC),
        "quality": mean(QUALITY),
        "semantic": mean(SEMANTIC),
        "total_without_dynamic_degree": 0.8 * mean(QUALITY, 0.0) + 0.2 * mean(SEMANTIC),
    }
