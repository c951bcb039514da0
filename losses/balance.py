"""Gradient balancing from Direct Forcing."""


def balance_factor(*, mmd_norm: float, continuation_norm: float, loss: float, first_loss: float) -> float:
    """The factor that makes the continuation gradient as long as the MMD's, fading to a tenth."""
    if continuation_norm == 0:
        return 0.0
    remaining = min(loss / first_loss, 1.0) if first_loss > 0 else 0.0
    return (0.1 + 0.9 * remaining) * mmd_norm / continuation_norm
