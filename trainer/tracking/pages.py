"""Pages that need no other file and no network, from the templates beside this file. They escape every value."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from trainer.storage.files import write_text
from trainer.tracking.goals import direction, meaning, titled


def _inline(content: bytes | Path) -> str:
    """A PNG image, or the file of one or of a video."""
    kind = "video/mp4" if isinstance(content, Path) and content.suffix == ".mp4" else "image/png"
    data = content.read_bytes() if isinstance(content, Path) else content
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("trainer.tracking"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
TEMPLATES.filters |= {"inline": _inline, "meaning": meaning, "direction": direction, "titled": titled}


def save_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, TEMPLATES.get_template(template).render(values) + "\n")
