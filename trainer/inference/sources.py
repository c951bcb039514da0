"""What `source=` names: a run, an export, or any file of Wan weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from models.errors import ModelError
from models.lora import Merged
from models.weights.read import Weights, read_settings
from trainer.assembly.generator import initial_weights, open_generator_weights
from trainer.checkpoint.store import Checkpoint, CheckpointStore, DamagedError, SavedTensors
from trainer.config.commands import FromSource, Kind
from trainer.config.identity import matches
from trainer.config.load import load_config
from trainer.config.overrides import key_of, last_text
from trainer.config.paths import relocated
from trainer.config.places import unknown_models, with_paths, without_paths
from trainer.config.schema import Config
from trainer.config.stored import stored_config
from trainer.errors import UserError
from trainer.runtime.launch import launched, use_threads
from trainer.runtime.ranks import Ranks
from trainer.storage.files import read_json
from trainer.storage.run_folder import RunFolder
from trainer.tracking.console import to_console

FILE_KEYS = {"last": "generator", "ema": "generator_ema"}


def trained_section(checkpoint: Checkpoint, kind: str) -> SavedTensors:
    """The EMA before its start, and the best state before any finite score, are the last weights."""
    return (kind != "last" and checkpoint.section(kind)) or checkpoint.section("weights")


def described(weights: Weights, config: Config, /, **facts: object) -> Weights:
    """With what an export says of itself."""
    plain = config.plain()
    own = {key: plain[key] for key in ("sampler", "video")}
    return replace(weights, settings=weights.settings | own | facts | {"config": without_paths(plain)})


def checkpoint_weights(checkpoint: Checkpoint, kind: str, config: Config) -> Weights:
    """Whole weights, with frozen parameters and adapters merged in as they are read."""
    state = checkpoint.state
    base = {} if state["all_parameters_train"] else unchanged_initial_weights(checkpoint, config).tensors
    tensors = Merged(base, trained_section(checkpoint, kind), config.lora.scale)
    update = state["best"]["update"] if kind == "best" and state["best"] else state["progress"]["update"]
    weights = Weights(
        tensors, state["architecture"], str(checkpoint.folder), (checkpoint.folder / "manifest.json",), kind
    )
    return described(weights, config, weights=kind, update=update, references=state["identity"]["data.path"])


def unchanged_initial_weights(checkpoint: Checkpoint, config: Config) -> Weights:
    weights = initial_weights(config)
    if f"contents {weights.digest()}" != checkpoint.state["identity"]["generator.checkpoint"]:
        raise UserError(
            f"{weights.origin} is not the file this run started from. Name that with generator.checkpoint=."
        )
    return weights


def _run_around(name: str) -> RunFolder:
    """The run itself, or the one in whose export folder it lies."""
    path = Path(name).expanduser().absolute()
    return RunFolder(path.parents[1] if path.parent.name == "export" else path)


@dataclass(frozen=True)
class Source:
    name: str
    config: Config
    kind: Kind | None
    key: str | None
    ranks: Ranks

    @classmethod
    def open(cls, options: FromSource, overrides: Sequence[str], builds: Sequence[str], ranks: Ranks) -> "Source":
        """The config is the run's or the export's; for foreign weights it is composed, from wan_1_3b by default."""
        name, kind = options.source, options.weights
        key = last_text(overrides, "generator.key") or options.key
        run = RunFolder(Path(name).expanduser())
        stored = run.config() if run.exists else read_settings(name).get("config")
        if stored:
            around = _run_around(name)
            stored = relocated(with_paths(stored, around.config() if around.exists else {}), around.path)
        if stored and (run.exists or "experiment" not in map(key_of, overrides)):
            config = stored_config(stored, overrides, builds)
            unknown = [one for one in unknown_models(config.plain()) if matches(one, [*builds])]
            if needed := [one for one in unknown if "*" in builds or "training_decoder" not in one]:
                raise UserError(
                    f"{name} was trained with models from folders on another machine. Say where they are, by hub id or "
                    f"path: {' '.join(f'{one}=...' for one in needed)}"
                )
            return cls(name, config, kind, key, ranks)
        default = [] if "experiment" in map(key_of, overrides) else ["experiment=wan_1_3b"]
        return cls(name, load_config([*default, *overrides]), kind, key, ranks)

    @property
    def run(self) -> RunFolder:
        return RunFolder(Path(self.name).expanduser())

    def summary(self) -> dict[str, Any] | None:
        file = _run_around(self.name) / "summary.json"
        return read_json(file) if file.is_file() else None

    def trained_on(self) -> set[str]:
        return _run_around(self.name).trained_on()

    def references_digest(self, weights: Weights | None) -> str | None:
        """Of the clips and the split that the weights were trained on, where that is known."""
        run = _run_around(self.name)
        if committed := CheckpointStore(run / "checkpoints", self.ranks).committed():
            with suppress(DamagedError):
                return Checkpoint.open(committed[-1][2]).state["identity"]["data.path"]
        return weights.settings.get("references") if weights else None

    def checkpoint(self) -> Checkpoint:
        checkpoint = CheckpointStore(self.run / "checkpoints", self.ranks).latest()
        if checkpoint is None:
            raise UserError(f"{self.name} has no checkpoint. Train until it saves one, or use weights=initial.")
        return checkpoint

    def weights(self) -> Weights:
        if not self.run.exists:
            return self._file_weights()
        kind, export = self.kind or "best", self.run / "export"
        if kind == "initial":
            return described(initial_weights(self.config), self.config, weights=kind, update=0)
        current = self.run.status()["state"] == "finished" or not (self.run / "checkpoints").is_dir()
        if current and (export / kind).is_dir():
            try:
                return described(open_generator_weights(self.config, str(export / kind)), self.config)
            except ModelError as error:
                raise UserError(f"{error} `python -m scripts.report source=RUN` rebuilds a run's exports.") from error
        return checkpoint_weights(self.checkpoint(), kind, self.config)

    def _file_weights(self) -> Weights:
        is_pickle = not self.name.endswith(".safetensors") and not Path(self.name).is_dir()
        weights = open_generator_weights(
            self.config, self.name, self.key or (FILE_KEYS.get(self.kind or "") if is_pickle else None)
        )
        held = weights.settings.get("weights")
        if self.kind and held and self.kind != held and weights.key is None:
            raise UserError(f"{self.name} holds the {held} weights. For weights={self.kind}, give the run's folder.")
        return described(weights, self.config)


@contextmanager
def opened(options: FromSource, overrides: Sequence[str], builds: Sequence[str] = ("*",)) -> Iterator[Source]:
    """A command's source, on the ranks of its launch. `builds` names the sections whose classes it needs."""
    with to_console(), launched() as ranks:
        source = Source.open(options, overrides, builds, ranks)
        use_threads(source.config.run.threads)
        yield source
