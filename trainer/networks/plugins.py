"""Users' encoders and rewards, made to behave like the bundled encoders, with their slips named."""

from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from models.protocols import Fingerprint
from trainer.errors import UserError


class Plugin(nn.Module):
    """Holds a module or any other callable, frozen and in evaluation mode."""

    reads: Literal["pixels", "latents"] = "pixels"
    outputs: tuple[str, ...] = ("features",)

    def __init__(self, key: str, inner: Any) -> None:
        super().__init__()
        if not callable(inner):
            raise UserError(f"{key}: {type(inner).__name__} cannot be called. Give it a `forward` or a `__call__`.")
        self.key, self.inner = key, inner
        if not isinstance(inner, nn.Module):  # so that the networks which a plain class holds are frozen and moved too
            self.held = nn.ModuleList(v for v in getattr(inner, "__dict__", {}).values() if isinstance(v, nn.Module))
        self.eval().requires_grad_(False)

    def to(self, where: Any, /) -> Self:  # type: ignore[override]
        if hasattr(self.inner, "to"):
            self.inner.to(where)
        return super().to(where)


class EncoderPlugin(Plugin):
    def __init__(self, key: str, inner: Any, code: str) -> None:
        """`code` is a digest of its source and its arguments."""
        super().__init__(key, inner)
        self.code = code
        self.reads = getattr(inner, "reads", self.reads)
        self.outputs = tuple(getattr(inner, "outputs", self.outputs))
        self.reads_text = getattr(inner, "reads_text", False)
        if self.reads not in ("pixels", "latents"):
            raise UserError(f"{key}: `reads` must be 'pixels' or 'latents', not {self.reads!r}.")
        if hasattr(inner, "view"):
            self.view = inner.view

    def fingerprint(self) -> Fingerprint:
        own = self.inner.fingerprint() if hasattr(self.inner, "fingerprint") else {"kind": type(self.inner).__name__}
        return {**own, "code": self.code}

    def forward(self, videos: Tensor, *text: Tensor) -> list[Tensor]:
        result = self.inner(_widened(videos), *text)
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if len(outputs) != len(self.outputs) or not all(_has_rows(output, len(videos)) for output in outputs):
            raise UserError(
                f"{self.key} returned {_described(outputs)} for {len(videos)} videos. It must return a tensor with "
                f"a row for each video, or one for each of its `outputs`, which are {list(self.outputs)}."
            )
        return [output if output.ndim == 3 else output.reshape(len(videos), 1, -1) for output in outputs]


class RewardPlugin(Plugin):
    """A reward as a feature of one number, which lets it share the encoders' decode and replay."""

    def forward(self, videos: Tensor) -> list[Tensor]:
        values = self.inner(_widened(videos))
        if not _has_rows(values, len(videos)) or values.numel() != len(videos):
            raise UserError(
                f"{self.key} returned {_described([values])} for {len(videos)} videos. "
                "A reward must return one number for each video, as a tensor of shape [batch]."
            )
        return [values.reshape(-1, 1, 1)]


def _widened(videos: Tensor) -> Tensor:
    return videos.to(torch.promote_types(videos.dtype, torch.float32))


def _has_rows(value: object, count: int) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0 and len(value) == count


def _described(values: list[Any]) -> str:
    return ", ".join(f"shape {list(v.shape)}" if isinstance(v, Tensor) else f"a {type(v).__name__}" for v in values)
