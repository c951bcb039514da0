"""The parts of pages that need no other file and no network."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from trainer.storage.files import write_text

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1150px; margin: 2rem auto; padding: 0 1rem; color: #1c1c1c }
h1, small { overflow-wrap: anywhere } h2 { margin-top: 2rem }
table { border-collapse: collapse } th, td { text-align: left; padding: .25rem 1.2rem .25rem 0 }
.scores tr { border-bottom: 1px solid #ddd } .scores td { font-variant-numeric: tabular-nums }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(270px, 100%), 1fr)); gap: 1rem }
.samples { grid-template-columns: repeat(auto-fill, minmax(min(500px, 100%), 1fr)) }
figure { margin: 0 } figcaption { overflow-wrap: anywhere } small { color: #666 }
.row { display: grid; grid-template-columns: repeat(3, 1fr); gap: 4px }
img, video { width: 100%; display: block } video { image-rendering: pixelated }
.wide { overflow-x: auto } .wide td, .wide th { white-space: nowrap; overflow-wrap: normal }
.trials { display: grid; grid-template-columns: repeat(auto-fill, minmax(130px, 1fr)); gap: 4px; margin-bottom: 1rem }
.scores small { display: block; font-weight: normal; white-space: normal; min-width: 7rem } .plot { max-width: 850px }
@media (max-width: 600px) { body { font-size: 13px } .wide th, .wide td { padding-right: .5rem; white-space: normal } }
.good { background: #e3f4e6; border-left: 4px solid #2e8540; padding: .5rem 1rem }
.warning { background: #fff3cd; border-left: 4px solid #d39e00; padding: .5rem 1rem }
"""


def save_page(path: Path, title: str, parts: Iterable[str]) -> None:
    head = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">',
        f"<style>{STYLE}</style><h1>{escape(title)}</h1>",
    ]
    write_text(path, "\n".join([*head, *parts]) + "\n</html>\n")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> str:
    """Each of `notes` stands under the first cell of its row."""

    def row(cells: Sequence[str], tag: str, note: str = "") -> str:
        texts = [escape(cells[0]) + f"<small>{escape(note)}</small>" * bool(note), *map(escape, cells[1:])]
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(row(cells, "td", notes[index] if notes else "") for index, cells in enumerate(rows))
    return f'<div class="wide"><table class="scores">{row(header, "th")}{body}</table></div>'


def _inline(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image(name: str, png: bytes) -> str:
    return f'<img class="plot" alt="{escape(name)}" src="{_inline("image/png", png)}">'


def grid(images: Mapping[str, bytes]) -> str:
    return f'<div class="grid">{"".join(image(name, png) for name, png in images.items())}</div>'


def video(title: str, file: Path) -> str:
    source = _inline("video/mp4", file.read_bytes())
    return f'<div><video autoplay loop muted playsinline src="{source}"></video><small>{escape(title)}</small></div>'
