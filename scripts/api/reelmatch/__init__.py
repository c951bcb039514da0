"""Videos from reelmatch's weights, in Python.

model = reelmatch.load("runs/demo")
model.save(model.stream("a red circle moving left"), "circle.mp4")
"""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

# A file that only our package of that name has.
_OURS = {"trainer": "inference/model.py", "models": "kv_cache.py", "losses": "nystrom.py", "conf": "train.yaml"}


def _require_our_packages() -> None:
    foreign = []
    for name, landmark in _OURS.items():
        spec = find_spec(name)
        places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        if not any(Path(place, landmark).is_file() for place in places):
            foreign.append(f"`{name}` is {places[0] if places else 'missing'}")
    if foreign:
        raise ImportError(
            f"Another project's code hides reelmatch's own packages: {', '.join(foreign)}. Start Python in another "
            "folder or with -P, rename yours, or install reelmatch in an environment of its own."
        )


_require_our_packages()

import torch  # noqa: E402

from models.errors import ModelError  # noqa: E402
from trainer.errors import UserError  # noqa: E402
from trainer.inference.model import Model  # noqa: E402
from trainer.inference.session import LiveSession  # noqa: E402

__all__ = ["LiveSession", "Model", "ModelError", "UserError", "load"]


def load(
    source: str | os.PathLike[str],
    weights: Literal["initial", "adapted", "last", "ema", "best"] | None = None,
    *,
    key: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    adapter_strength: float = 1.0,
    device: str | torch.device | None = None,
    overrides: Sequence[str] = (),
) -> Model:
    """Open a run, an export, a hub id or foreign Wan weights, on the GPU if there is one.

    `key` chooses a weight set in a file with several. `adapter` is a LoRA to merge in.
    `overrides` are those of `scripts.generate`.
    """
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    lora = {"adapter": adapter and os.fspath(adapter), "adapter_strength": adapter_strength}
    overrides = [overrides] if isinstance(overrides, str) else overrides
    return Model.load(place, overrides, source=os.fspath(source), weights=weights, key=key, **lora)
