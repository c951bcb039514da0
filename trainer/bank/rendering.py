"""The demos' clips, written as a user's would be."""

from pathlib import Path

import numpy as np

from models.hub import digest_json
from trainer.bank.extract import workers
from trainer.bank.folder import Bank
from trainer.config.schema import Config
from trainer.data import islands, shapes
from trainer.data.parallel import in_parallel
from trainer.data.video.writing import write_mp4
from trainer.storage.files import atomic
from trainer.tracking.console import progress

SHAPES_FOLDER = "shapes"


def rendered(config: Config, bank: Bank) -> Path:
    video, data, count = config.video, config.data, config.data.shapes or 0
    kinds = [*["bounce"] * data.bounce, *["islands"] * data.islands]
    folder = bank.folder / SHAPES_FOLDER / digest_json([video.model_dump(), count, *kinds])
    if folder.exists():
        return folder
    with atomic(folder) as partial:

        def render(index: int) -> None:
            if data.islands:
                (frames, keys), caption = islands.episode(index, video.height, video.width), islands.CAPTION
            else:
                frames, caption = shapes.render(index, video.frames, video.height, video.width, bounce=data.bounce)
            write_mp4(partial / f"{index:05d}.mp4", [frames], video.fps, quality=4)
            (partial / f"{index:05d}.txt").write_text(caption + "\n", encoding="utf-8")
            if data.islands:
                np.savetxt(partial / f"{index:05d}.csv", keys, "%d", ",", header=",".join(islands.KEYS), comments="")

        list(progress(in_parallel(render, range(count), workers(config)), "Rendering clips", count))
    return folder
