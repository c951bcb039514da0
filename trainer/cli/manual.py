"""The reference of every key, from the schema. `make docs` writes it to docs/keys.md."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from trainer.config.keys import (
    CONTENTS,
    FREE,
    KERNEL,
    SCORES,
    Effect,
    Settings,
    Tree,
    defaults_of,
    fields_of,
    flattened,
)
from trainer.config.schema import Config, has

LABELS = {FREE: "free", CONTENTS: "by contents", SCORES: "scores", KERNEL: "kernel"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
BOUNDS |= {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
INTRODUCTION = """# Every key

<!-- `make docs` writes this page from trainer/config/schema.py. -->

`python train.py experiment=wan_1_3b --cfg job --resolve` prints an experiment's values, which replace these defaults.
A `*` stands for a name of your choice. A part with a `_target_` also takes the arguments of its class,
which its file in `conf/` lists.

| Effect | A change of the key |
|---|---|
| free | leaves the result as it is, so it may be made at any resume |
| by contents | does not count if it names files with the same contents, as after a move |
| scores | means that the best weights are scored again |
| kernel | makes MMDs incomparable between runs |

Any key that is not free decides the result, and [a resume must allow its change](training.md#changing-a-run).
"""


def _keys(model: type[Settings]) -> Iterator[tuple[str, FieldInfo, bool]]:
    """With whether each heads a section."""
    fields = {name: field for name, field in fields_of(model) if field.description}
    for name, field in fields.items():
        yield name, field, "." not in name and any(other.startswith(f"{name}.") for other in fields)


def _kind(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_kind, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    bounds = ", ".join(f"{sign} {schema[name]:g}" for name, sign in BOUNDS.items() if name in schema)
    names = {"array": "list", "object": "mapping", "string": "text", "boolean": "flag"}
    return f"{names.get(kind := schema.get('type', 'object'), kind)} {bounds}".strip()


def as_markdown() -> str:
    header = "| Key | Takes | Default | Meaning | Effect |\n|---|---|---|---|---|"
    lines, defaults = [INTRODUCTION, header], flattened(defaults_of(Config))
    for name, field, is_section in _keys(Config):
        if is_section:
            lines += [f"\n## {name}\n\n{field.description}.\n", header]
            continue
        limits = [one for one in field.metadata if not isinstance(one, Effect)]
        annotated: Any = Annotated[field.annotation, None, *limits]
        kind = _kind(TypeAdapter(annotated).json_schema())
        default = f"`{json.dumps(defaults[name])}`" if name in defaults else ""
        effects = ["free"] if has(name, FREE) else [label for effect, label in LABELS.items() if has(name, effect)]
        lines.append(f"| `{name}` | {kind} | {default} | {field.description} | {', '.join(effects)} |")
    return "\n".join(lines) + "\n"


def as_text(model: type[Settings], values: Tree) -> str:
    """For --help."""
    lines, flat = [], flattened(values)
    for name, field, is_section in _keys(model):
        setting = f"{name}={json.dumps(flat[name]):.40}" if name in flat else f"{name}=???"
        lines.append(f"\n# {field.description}" if is_section else f"{setting:45}  # {field.description}")
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_markdown(), end="")
