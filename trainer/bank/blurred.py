"""Training clips blurred by known amounts. What they score is the yardstick for generated videos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from models.protocols import Fingerprint
from trainer.bank.catalogue import Clip, shares_of
from trainer.bank.extract import ClipEncoder
from trainer.bank.folder import Bank, BankCorpus
from trainer.bank.texts import Texts
from trainer.config.schema import Video
from trainer.data.draws import draw_weighted
from trainer.runtime.seeding import random_state
from trainer.tracking.console import progress

FACTORS = (2, 4, 8)
LARGEST_SIDE = 224  # judges see no finer than this
MOST_CLIPS = 160


def blurred(pixels: Tensor, side: int) -> Tensor:
    """Reduced until the shorter side has that many pixels, and enlarged again."""
    planes, scale = pixels.flatten(1, 2), side / min(pixels.shape[3:])
    small = F.interpolate(planes, [max(1, round(scale * length)) for length in pixels.shape[3:]], mode="area")
    return F.interpolate(small, pixels.shape[3:], mode="bicubic").clamp(0, 1).view_as(pixels)


def sample_of(clips: Sequence[Clip], count: int) -> list[int]:
    """Evenly spread, or by weight in a mix."""
    count = min(count, len(clips))
    if (shares := shares_of(clips)) is not None:
        return sorted(set(draw_weighted(random_state(0, "floor"), shares, count)))
    return [index * len(clips) // count for index in range(count)]


class BlurredClips:
    def __init__(self, bank: Bank, train: BankCorpus, fingerprints: Mapping[str, Fingerprint], video: Video) -> None:
        """`fingerprints` are those of the entries outside the loss."""
        clips = [train.clips[index] for index in sample_of(train.clips, MOST_CLIPS)]
        self.corpora: dict[int, BankCorpus] = {}  # by the side that was left
        for side in (max(1, min(video.height, video.width, LARGEST_SIDE) // factor) for factor in FACTORS):
            stores = {entry: bank.store("blurred", one | {"side": side}) for entry, one in fingerprints.items()}
            self.corpora[side] = replace(train, clips=clips, stores=stores)

    def lacking(self) -> list[Clip]:
        some = next(iter(self.corpora.values()))
        stores = [(entry, store) for one in self.corpora.values() for entry, store in one.stores.items()]
        return [c for n, c in enumerate(some.clips) if any(some.keys(e, [n])[0] not in store for e, store in stores)]

    def extract(self, encode: ClipEncoder, clips: Sequence[Clip]) -> None:
        for clip, frames in progress(encode.decoded(clips, []), "Blurring", len(clips)):
            for side, corpus in self.corpora.items():
                conditions = Texts([clip.caption], corpus.embeddings).take([0])
                for entry, features in encode(
                    blurred(encode.pixels([frames]), side), conditions, corpus.stores
                ).items():
                    corpus.stores[entry].put(encode.key(entry, clip), features[0])
        for store in (store for corpus in self.corpora.values() for store in corpus.stores.values()):
            store.flush()
