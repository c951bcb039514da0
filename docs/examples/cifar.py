"""Judges a DDPM pipeline against CIFAR-10 (Krizhevsky, 2009), with stock diffusers and no code of this package.

python docs/examples/cifar.py split PICTURES FOLDER   from 4,000 JPEG files, FOLDER/train and FOLDER/test
python docs/examples/cifar.py score FOLDER PIPELINE STEPS OUT.png
python docs/examples/cifar.py ddim FOLDER PIPELINE STEPS OUT.png   the same for DDIM's sampler
"""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import DDIMPipeline, DiffusionPipeline
from PIL import Image
from transformers import AutoModel

TRAINING, SAMPLES, BATCH = 3000, 192, 48
SECOND_JUDGE_PICTURES, JPEG_QUALITY = 400, 75
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def split(pictures: str, folder: str) -> None:
    files = sorted(Path(pictures).rglob("*.jpg"))
    np.random.RandomState(0).shuffle(files)
    for index, file in enumerate(files):
        part = Path(folder, "train" if index < TRAINING else "test")
        part.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, part / f"{index:04d}.jpg")


def read(folder: Path) -> list[Image.Image]:
    return [Image.open(file).convert("RGB") for file in sorted(folder.glob("*.jpg"))]


def pixels(pictures: list[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255


def compressed(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=JPEG_QUALITY)
    return Image.open(file)


def resnet_features(pictures: list[Image.Image]) -> torch.Tensor:
    """ResNet-50's last stage at 128 pixels, pooled."""
    model = AutoModel.from_pretrained("microsoft/resnet-50").eval()
    batches = (F.interpolate(batch, 128, mode="bilinear") for batch in pixels(pictures).split(BATCH))
    return torch.cat([model((batch - MEAN) / DEVIATION).pooler_output.flatten(1) for batch in batches])


def vit_features(pictures: list[Image.Image]) -> torch.Tensor:
    """ViT-B's class token at 96 pixels. All pictures pass through JPEG first, so that its grain earns nothing."""
    model = AutoModel.from_pretrained("google/vit-base-patch16-224", add_pooling_layer=False).eval()
    features = []
    for batch in pixels([compressed(picture) for picture in pictures]).split(BATCH):
        enlarged = F.interpolate(2 * batch - 1, 96, mode="bilinear")
        features.append(model(enlarged, interpolate_pos_encoding=True).last_hidden_state[:, 0])
    return torch.cat(features)


def mmd(made: torch.Tensor, real: torch.Tensor) -> float:
    """Unbiased, with a Gaussian kernel at the median distance among the real pictures."""
    width = torch.pdist(real).square().median()
    pairs = (torch.pdist(made), torch.pdist(real), torch.cdist(made, real))
    among_made, among_real, between = (float((-distances.square() / width).exp().mean()) for distances in pairs)
    return among_made + among_real - 2 * between


def looks(pictures: list[Image.Image], training: list[Image.Image]) -> str:
    """The deviation in a picture, the step between its pixels, and its distance from the nearest training picture."""
    values = pixels(pictures)
    contrast, grain = values.flatten(1).std(1).mean(), values.diff(dim=3).abs().mean()
    nearest = torch.cdist(values.flatten(1), pixels(training).flatten(1)).amin(1)
    return (
        f"contrast {contrast:.3f}  grain {grain:.3f}  nearest: median {nearest.median():.1f}, least {nearest.min():.1f}"
    )


def judge(folder: str, pipeline: DiffusionPipeline, steps: int, out: str) -> None:
    seed = torch.Generator().manual_seed(0)
    made = []
    while len(made) < SAMPLES:
        made += pipeline(batch_size=BATCH, num_inference_steps=steps, generator=seed).images
    Image.fromarray(np.vstack([np.hstack(made[row : row + 16]) for row in range(0, 64, 16)])).save(out)
    training, test = read(Path(folder, "train")), read(Path(folder, "test"))
    print(f"judge {mmd(resnet_features(made), resnet_features(test)):.4f}")
    print(f"second judge {mmd(vit_features(made), vit_features(test[:SECOND_JUDGE_PICTURES])):.4f}")
    print(f"samples  {looks(made, training)}\nreal     {looks(test[:SAMPLES], training)}")


def score(folder: str, model: str, steps: str, out: str) -> None:
    judge(folder, DiffusionPipeline.from_pretrained(model), int(steps), out)


def ddim(folder: str, model: str, steps: str, out: str) -> None:
    judge(folder, DDIMPipeline.from_pretrained(model), int(steps), out)


if __name__ == "__main__":
    with torch.no_grad():
        {"split": split, "score": score, "ddim": ddim}[sys.argv[1]](*sys.argv[2:])
