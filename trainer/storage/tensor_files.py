"""Writing safetensors files durably."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from trainer.storage.files import sync


def write_tensors(file: Path, tensors: Mapping[str, Tensor]) -> None:
    """A safetensors file that is on disk on return, and as readable as its folder."""
    try:
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, file)
    except SafetensorError as error:
        raise OSError(f"{file.parent}: {error}") from error
    file.chmod(file.parent.stat().st_mode & 0o666)
    sync(file)
