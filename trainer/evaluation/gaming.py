"""Noticing that the student improves in its training encoders while getting worse outside them."""

import math
from collections.abc import Mapping, Sequence

OUTSIDE = {"judge": "the judge's MMD", "patch_distance": "the patch distance"}
STANDARD_ERRORS = 2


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
