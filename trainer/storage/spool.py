"""Tensors that wait in a scratch file, so that memory does not grow with their number."""

import copy
import tempfile
import weakref
from collections.abc import Iterator

import torch
from torch import Tensor


class Spool:
    """All have one shape and type. They come back in host memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._like, self._count, self._rows = torch.empty(0, device="meta"), 0, range(0)
        self._whole: Spool | None = None  # keeps the file open for a view

    def append(self, tensor: Tensor) -> None:
        self._file.seek(self._count * tensor.nbytes)
        self._file.write(tensor.cpu().contiguous().view(torch.uint8).numpy().data)
        self._like, self._count, self._rows = tensor.to("meta"), self._count + 1, range(len(tensor))

    def rows(self, span: slice) -> "Spool":
        view = copy.copy(self)
        view._rows, view._whole = self._rows[span], self
        return view

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Tensor]:
        for index in range(self._count):
            self._file.seek(index * self._like.nbytes)
            tensor = torch.frombuffer(bytearray(self._file.read(self._like.nbytes)), dtype=self._like.dtype)
            yield tensor.view(self._like.shape)[self._rows.start : self._rows.stop]
