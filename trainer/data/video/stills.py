"""Pictures as a viewer shows them, in 8-bit sRGB."""

import io
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps

UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)


def on_black(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return ((rgba[..., :3] * rgba[..., 3:].astype(np.uint16) + 127) // 255).astype(np.uint8)


def as_shown(image: Image.Image) -> NDArray[np.uint8]:
    """[rows, columns, 3], upright, with its colour profile applied and its transparent parts black."""
    profile, image = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float64))
        ranges = (65535,) if image.mode.startswith("I;16") else (1,) * (image.mode == "F") + (255, 65535)
        white = next((top for top in ranges if values.max() <= 1.5 * top), values.max())
        image = Image.fromarray((values * 255 / white).round().clip(0, 255).astype(np.uint8))
    if image.mode == "LAB":
        image = ImageCms.applyTransform(image, _to_srgb(ImageCms.createProfile("LAB"), "LAB")) or image
    rgba = np.array(image.convert("RGBA"))
    if profile:
        colours = image if image.mode == "CMYK" else image.convert("L" if image.mode in ("L", "LA") else "RGB")
        with suppress(ImageCms.PyCMSError, OSError):  # a viewer ignores a profile that it cannot read, too
            transform = _to_srgb(ImageCms.ImageCmsProfile(io.BytesIO(profile)), colours.mode)
            rgba[..., :3] = np.asarray(ImageCms.applyTransform(colours, transform))
    return on_black(rgba)


def _to_srgb(profile: "ImageCms.ImageCmsProfile | ImageCms.core.CmsProfile", mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
