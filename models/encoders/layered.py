"""What encoders built on a stack of pretrained blocks have in common."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from models.encoders.preprocess import check_pooling, reduce_tokens
from models.errors import ModelError
from models.protocols import Fingerprint


class LayeredEncoder(nn.Module):
    """Reads the outputs of `layers`, counted from 1, in one forward pass."""

    reads: Literal["pixels", "latents"] = "pixels"
    digest: Callable[[], str]  # of the weights

    def __init__(
        self, layers: Sequence[int], tokens: int | None, pool: Sequence[int] | None, **preprocessing: Any
    ) -> None:
        super().__init__()
        if not layers or min(layers) < 1 or len(set(layers)) != len(layers):
            raise ValueError(f"layers must be distinct block numbers counted from 1, not {list(layers)}")
        check_pooling(tokens, pool)
        self.layers = tuple(layers)
        self.outputs = tuple(str(layer) for layer in layers)
        self.tokens = tokens
        self.pool = None if pool is None else list(pool)
        self.preprocessing = preprocessing

    def fingerprint(self) -> Fingerprint:
        own = {"kind": type(self).__name__, "weights": self.digest(), "tokens": self.tokens, "pool": self.pool}
        return own | self.preprocessing

    def depth(self, available: int) -> int:
        """How many blocks to keep."""
        if max(self.layers) > available:
            raise ModelError(f"{type(self).__name__} has {available} blocks; `layers` asks for {max(self.layers)}.")
        return max(self.layers)

    def tap(self, blocks: nn.ModuleList, run: Callable[[], object]) -> list[Tensor]:
        """The chosen blocks' outputs while `run` calls the network."""
        seen: dict[nn.Module, Tensor] = {}

        def keep(block: nn.Module, _inputs: object, output: Any) -> None:
            seen[block] = output[0] if isinstance(output, tuple) else output

        chosen = [blocks[layer - 1] for layer in self.layers]
        hooks = [block.register_forward_hook(keep) for block in chosen]
        try:
            run()
        finally:
            for hook in hooks:
                hook.remove()
        return [seen[block] for block in chosen]

    def reduce(self, grid: Tensor) -> Tensor:
        return reduce_tokens(grid, self.tokens, self.pool)
