"""How real a footage run's videos are, against its training clips.

python docs/examples/realism.py RUN OUT   prints the scores, and writes OUT.png and OUT.gif
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import reelmatch
import torch
import torch.nn.functional as F
from transformers import AutoModel

from trainer.assembly.settings import load_config
from trainer.bank.catalogue import TRAIN, by_video
from trainer.bank.intake import take_in
from trainer.bank.pictures import filmstrip, write_animation, write_sheet
from trainer.data.video.reading import read_cuts

CLIPS, VIDEOS, FRAMES, CLIP, GROUPS = 400, 80, 128, 8, 10


def training_clips(run: str) -> tuple[np.ndarray, list[str]]:
    """In the order of their captions."""
    config = load_config([f"resume={run}"])
    clips = [clip for clip in take_in(config, (), None).clips if clip.split == TRAIN]
    clips = [clips[n] for n in np.random.RandomState(0).permutation(len(clips))[:CLIPS]]
    groups = [sorted(group, key=lambda clip: clip.start) for group in by_video(clips)]
    frames = [one for group in groups for one in read_cuts(Path(group[0].source), [c.cut for c in group], config.video)]
    captions = [clip.caption for group in groups for clip in group]
    return np.stack(frames)[np.argsort(captions, kind="stable")], sorted(captions)


def judged(resnet: torch.nn.Module, videos: np.ndarray, blur: int | None = None) -> torch.Tensor:
    """ResNet-50's second stage, pooled over every other frame."""
    features = []
    for video in torch.from_numpy(videos[:, ::2]).permute(0, 1, 4, 2, 3) / 255:
        if blur:
            small = F.interpolate(video, scale_factor=blur / min(video.shape[2:]), mode="area")
            video = F.interpolate(small, video.shape[2:], mode="bicubic").clamp(0, 1)
        stages = resnet.encoder.stages
        features.append(stages[1](stages[0](resnet.embedder((video - 0.45) / 0.225))).mean((0, 2, 3)))
    return torch.stack(features)


def mmd(x: torch.Tensor, y: torch.Tensor) -> float:
    """Unbiased, with a Gaussian kernel at the median distance in `y`."""
    width = torch.pdist(y).square().median()
    pairs = (torch.pdist(x), torch.pdist(y), torch.cdist(x, y))
    xx, yy, xy = (float((-distances.square() / width).exp().mean()) for distances in pairs)
    return xx + yy - 2 * xy


def changes(videos: np.ndarray) -> np.ndarray:
    return np.abs(np.diff(videos.astype(np.int16), axis=1)).mean((2, 3, 4))


def motion_by_caption(made: np.ndarray, texts: list[str], real: np.ndarray, captions: list[str]) -> str:
    """From frame to frame, and from the first to the last. Flicker raises only the former."""
    shares = []
    for text in dict.fromkeys(texts):
        own, wanted = made[np.array(texts) == text], real[np.array(captions) == text]
        steps = (changes(own[:, ::lag]).mean() / changes(wanted[:, ::lag]).mean() for lag in (1, CLIP - 1))
        shares.append(f"{text} {' and '.join(f'{step:.2f}' for step in steps)}")
    return "; ".join(shares)


def gaps(videos: np.ndarray, real: np.ndarray, skip: int = 0) -> torch.Tensor:
    """In pixels, to the nearest training clip or frame."""
    distances = torch.cdist(*(torch.from_numpy(one).flatten(1).float() for one in (videos, real)))
    return distances.topk(skip + 1, largest=False).values[:, skip]


def with_error(score: Callable[[np.ndarray], float], count: int) -> str:
    """Its jackknife over the videos."""
    left_out = [score(np.arange(count) % GROUPS != group) for group in range(GROUPS)]
    return f"{score(np.ones(count, bool)):.3f} +- {np.std(left_out) * (GROUPS - 1) ** 0.5:.3f}"


@torch.no_grad()
def score(made: np.ndarray, texts: list[str], real: np.ndarray, captions: list[str]) -> None:
    resnet = AutoModel.from_pretrained("microsoft/resnet-50").eval()
    target, motion = judged(resnet, real), changes(real).mean()
    blurred = mmd(judged(resnet, real[:: len(real) // VIDEOS or 1], blur=16), target)
    print(f"clips blurred to 16 pixels: judge {blurred:.3f}")
    for name, window in (("first", made[:, :CLIP]), ("last", made[:, -CLIP:])):
        x, moved = judged(resnet, window), changes(window) / motion
        share = with_error(lambda rows, x=x: mmd(x[rows], target) / blurred, len(made))
        own = with_error(lambda rows, moved=moved: moved[rows].mean(), len(made))
        print(f"{name} frames: judge over that {share}; motion {own}; largest step {moved.mean(0).max():.2f}")
    late, frames = made[:, FRAMES // 2 :: CLIP], real[:, ::2].reshape(-1, *real.shape[2:])
    strays = gaps(late.reshape(-1, *real.shape[2:]), frames).view(len(made), -1).mean(1) / frames[0].size ** 0.5
    print(
        f"late frames' error from the nearest training frame: {with_error(lambda rows: strays[rows].mean(), len(made))}"
    )
    print(f"late motion by caption: {motion_by_caption(made[:, -CLIP:], texts, real, captions)}")
    nearest, usual = gaps(made[:, :CLIP], real).min(), gaps(real, real, 1).median()
    print(f"least gap to a training clip, over the usual one among them: {nearest / usual:.2f}")


def draw(made: np.ndarray, texts: list[str], real: np.ndarray, captions: list[str], fps: float, out: str) -> None:
    """The first videos of each caption, unpicked."""
    shown = list(dict.fromkeys(texts))[:8]
    clips = [real[captions.index(text) + captions.count(text) // 2] for text in shown]
    videos = [made[texts.index(text)] for text in shown]
    columns = {
        "real": [filmstrip(clip, 2) for clip in clips],
        f"made: frames 1 to {CLIP}": [filmstrip(video[:CLIP], 3) for video in videos],
        f"frames 32 to {len(made[0])}": [filmstrip(video[31:], 4) for video in videos],
        "other seeds": [filmstrip(made[texts.index(text) + 1 :][:3, 0], 3) for text in shown],
    }
    write_sheet(Path(f"{out}.png"), columns)
    rows = {f"made {n + 1}": [made[texts.index(text) + n][: 2 * CLIP] for text in shown] for n in range(2)}
    write_animation(Path(f"{out}.gif"), {"real": clips} | rows, fps, height=128)


def main(run: str, out: str) -> None:
    (real, captions), model = training_clips(run), reelmatch.load(run, "last")
    texts = [captions[n * len(captions) // VIDEOS] for n in range(VIDEOS)]
    made = np.concatenate([np.stack(parts) for parts in model.videos(model.embed(texts), range(VIDEOS), FRAMES)], 1)
    score(made, texts, real, captions)
    draw(made, texts, real, captions, model.fps, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
