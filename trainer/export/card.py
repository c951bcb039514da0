"""The model card that lets an export be published as it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from models.weights.read import read_settings
from trainer.config.identity import deciding
from trainer.config.places import TOKEN
from trainer.storage.files import write_text
from trainer.tracking.report import summary_rows

CARD = "README.md"
MARK = "<!-- Written by reelmatch, which replaces this file while this line is in it. -->"
SHOWN = ("generator.checkpoint", "video", "sampler", "picture", "long", "loss", "batch", "optimizer", "lora", "seed")


def write_card(folder: Path, summary: Mapping[str, Any] | None) -> None:
    """For the export in `folder`, with the scores of its run if they are of these weights. A user's own card stays."""
    file, settings = folder / CARD, read_settings(str(folder))
    if file.exists() and MARK.encode() not in file.read_bytes():
        return
    config, kind, update = settings["config"], settings.get("weights"), settings.get("update")
    front = {"library_name": "reelmatch", "pipeline_tag": "text-to-video", "tags": ["reelmatch", "causal-video"]}
    start, video = config["generator"]["checkpoint"], config["video"]
    if kind and "/" in start and not start.startswith(TOKEN):
        front["base_model"] = "/".join(start.split("/")[:2])
    steps = (
        f"{len(config['sampler']['levels'])} steps for each chunk of {config['sampler']['chunk_frames']} latent frames"
    )
    lines = [
        f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n{MARK}",
        "# A few-step causal video generator",
        f"It makes {video['width']} x {video['height']} videos at {video['fps']:g} frames a second, in {steps}. "
        + (f"These are the {kind} weights, from update {update}, of a run of reelmatch. " if kind else "")
        + "The licences of the initial weights and of the reference clips apply to it.",
        "## Use",
        '```python\nimport reelmatch\n\nmodel = reelmatch.load("OWNER/NAME")  # or a folder\n'
        'model.save(model.stream("your prompt", seed=0), "video.mp4")\n```',
        "It needs a causal sampler. diffusers' `from_pretrained` opens the weights, but `WanPipeline` does not sample "
        "them as they were trained.",
    ]
    if summary and "verdict" in summary and kind == "best" and update == summary["best_update"]:
        header, *rows = ([cell.replace("|", "/") for cell in row] for row in summary_rows(summary))
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        lines += [
            "## Scores",
            summary["verdict"]["text"],
            "Against the run's held-out clips, with standard errors.",
            table,
        ]
    if kind:
        lines += ["## Recipe", "All the settings are in `reelmatch.json`.", f"```yaml\n{_recipe(config)}```"]
    write_text(file, "\n\n".join(lines) + "\n")


def _recipe(config: Mapping[str, Any]) -> str:
    flat = deciding(config)
    chosen = {"encoders": list(config["encoder"])} | {
        key: value for key, value in flat.items() if key.startswith(SHOWN)
    }
    plain = {key: "a local file" if str(value).startswith(TOKEN) else value for key, value in chosen.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None)
