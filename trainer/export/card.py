"""The model card that lets an export be published as it is."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, ModelCardData

from models.weights.read import ALIASES_FILE, read_settings
from trainer.config.identity import deciding
from trainer.config.trust import HUB_ID, TOKEN
from trainer.evaluation.verdict import quoted
from trainer.export.captions import CAPTIONS, TOKENS
from trainer.storage.files import write_text
from trainer.tracking.goals import meaning, titled
from trainer.tracking.report import comparison_rows, summary_rows
from trainer.tracking.text import markdown_text

CARD = "README.md"
MARK = "<!-- Written by reelmatch, which replaces this file while this line is in it. -->"
BASE = "base"  # in the settings of a causal student: the `base_model` and `licence` of its VAE's pipeline
USAGE = "usage"  # in the settings of an export that is a whole pipeline
SHOWN = ("generator.checkpoint", "video", "sampler", "picture", "long", "loss", "batch", "optimizer", "lora", "seed")


def write_card(folder: Path, summary: Mapping[str, Any] | None) -> None:
    """For the export in `folder`, with the scores of its run if they are of these weights. A user's own card stays."""
    file, settings = folder / CARD, read_settings(str(folder))
    if _is_the_users(file):
        return
    config, kind, update = settings["config"], settings.get("weights"), settings.get("update")
    start = config["generator"]["checkpoint"]
    base = settings.get(BASE, {})
    started_from = "/".join(start.split("/")[:2]) if kind and HUB_ID.fullmatch(start) else None
    data = ModelCardData(
        library_name="reelmatch",
        pipeline_tag="text-to-video",
        tags=["reelmatch", "causal-video"],
        base_model=started_from or base.get("base_model"),
        license=base.get("licence"),
    )
    signals = (config.get("controls") or {}).get("signals") or ()
    told: dict[str, Any] = {"controls": [markdown_text(_control(one)) for one in signals]}
    told |= {name: markdown_text(value) for name, value in base.items() if value and name in ("base_model", "licence")}
    if USAGE in settings:
        data, told = _of_a_pipeline(settings[USAGE], config["video"])
    if summary and "verdict" in summary and kind == "best" and update == summary["best_update"]:
        caveats = [*summary.get("caveats", ()), *summary["warnings"][-1:]]
        text = summary["verdict"]["text"]
        for caption in summary.get("by_caption") or ():
            if caption not in settings.get(CAPTIONS, ()):
                text = text.replace(quoted(caption), "an unlisted caption")
        told |= {"verdict": markdown_text(text), "caveats": list(map(markdown_text, caveats))}
        told["scores"] = [list(map(markdown_text, row)) for row in _explained(summary_rows(summary))]
        told["comparison"] = [list(map(markdown_text, row)) for row in comparison_rows(summary)]
    facts: dict[str, Any] = {key: config[key] for key in ("video", "sampler")} | {
        "kind": kind and markdown_text(kind),
        "update": markdown_text(update),
        "aliases": list(map(markdown_text, settings.get(TOKENS, ()))) if (folder / ALIASES_FILE).is_file() else [],
    }
    _write(file, data, recipe=_recipe(config), **facts, **told)


def write_adapter_card(folder: Path, usage: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    if not _is_the_users(folder / CARD):
        data, told = _of_a_pipeline(usage, config["video"])
        _write(folder / CARD, data, video=config["video"], sampler=config["sampler"], is_adapter=True, **told)


def _explained(rows: list[list[str]]) -> list[list[str]]:
    return [[*rows[0], "meaning"], *([titled(name), *values, meaning(name)] for name, *values in rows[1:])]


def _control(signal: Mapping[str, Any]) -> str:
    kind = "a key" if signal["is_key"] else f"{signal['low']:.3g} to {signal['high']:.3g}"
    return f"{signal['name']} ({kind})"


def _is_the_users(file: Path) -> bool:
    return file.exists() and MARK.encode() not in file.read_bytes()


def _write(file: Path, data: ModelCardData, **values: Any) -> None:
    template = (files("trainer.tracking") / "templates/card.md").read_text(encoding="utf-8")
    write_text(file, ModelCard.from_template(data, template_str=template, mark=MARK, **values).content + "\n")


def _of_a_pipeline(usage: Mapping[str, Any], video: Mapping[str, Any]) -> tuple[ModelCardData, dict[str, Any]]:
    """The card's metadata, and the template's values."""
    task = "text-to-video" if video["frames"] > 1 else "text-to-image"
    data = ModelCardData(
        library_name="diffusers",
        pipeline_tag=task if usage["reads_text"] else "unconditional-image-generation",
        tags=["reelmatch"],
        base_model=usage["base_model"],
        license=usage["licence"],
    )
    prompt = ['"your prompt"'] if usage["reads_text"] else []
    call = ", ".join([*prompt, *(f"{name}={value!r}" for name, value in usage["arguments"].items())])
    licence = usage["licence"] and markdown_text(usage["licence"])
    return data, {"call": call, "base": usage["base_model"], "licence": licence, "scheduler": usage["scheduler"]}


def _recipe(config: Mapping[str, Any]) -> str:
    flat = deciding(config)
    chosen = {"encoders": list(config["encoder"])} | {
        key: value for key, value in flat.items() if key.startswith(SHOWN)
    }
    plain = {key: "a local file" if str(value).startswith(TOKEN) else value for key, value in chosen.items()}
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None)
