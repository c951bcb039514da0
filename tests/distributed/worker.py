"""Runs under `accelerate launch`: many cases in one launch, whose outcomes the tests then read."""

import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import FLOAT64, PLUGINS
from tests.steps import EDITOR, conditional, raw_gradient, smoke_step, student_of, tether
from trainer.checkpoint.store import CheckpointStore
from trainer.errors import UserError
from trainer.runtime.launch import launched
from trainer.update.gradcache import GradCache

BASE = [*FLOAT64, "batch={population:24,gradient:16,exit_groups:2}", "loss.prompt_aware=true", "encoder.pixels.size=3"]
BASE += ["encoder.motion.size=5", "video.frames=4"]  # sizes that split unevenly
CASES = {
    "micro 1": ["batch.micro=1"],
    "micro 3": ["batch.micro=3", "memory.activation_checkpointing=true"],
    "lean": ["fsdp.keep_gathered=false", "fsdp.reduce_once=false", "batch.micro=4"],
    "lora": ["lora.rank=3", "train.parameters=proj_out", "batch.micro=4", "memory.offload=[frozen]"],
    "continuation": ["continuation.space=pixels", "train.anchor=1", "diagnostics={every:1,videos:3}", "batch.micro=4"],
    "one pass": ["batch.one_pass=true", "continuation.space=latents", "video.frames=6", "batch.micro=4"],
    "muon": ["optimizer=muon", "optimizer.eps=1e-3", "batch.micro=4"],
    "long": ["long.frames=12", "sampler={window:4,sink:1,span:5}", "picture.share=0.5", "batch.micro=3"],
    "savings": ["batch.immediate=true", "batch.chunks=1", "loss.by_exit=true", "reward=[motion]", "batch.micro=3"],
    "by exit": ["loss.by_exit=true", "batch.micro=3"],
    "conditional": [
        *conditional("spaces:[latents,motion]"),
        *tether(0.1),
        "match.objectives=[matching,conditional,tether]",
        "batch.micro=2",
    ],
    "uneven": [  # neither the positions nor their groups are a multiple of the ranks
        "+objective.frames={_target_:trainer.objectives.chunk_flow.ChunkFlow,chunks:4,first_share:0.25}",
        "+objective.mine={_target_:my_seams.OneStep,size:5}",
        "batch.micro=2",
    ],
    "dmd": [
        "dmd={enabled:true,every:1,teacher:{model:random},critic:{model:random},guidance:2}",
        "batch.micro=3",
        "+dmd.teacher.architecture.num_layers=1",
        "lora.rank=2",
    ],
    "controls": ["data={islands:true,shapes:2,cache:null}", "long.frames=8", "sampler.window=4", "batch.micro=3"],
    "editor": [*EDITOR, *conditional("chunks:2"), "match.objectives=[matching,conditional]", "data.cache=null"],
    "plug-ins": [*PLUGINS, "batch.micro=3"],
    "bf16": ["precision.generator=bf16", "precision.codec=fp32", "precision.encoders=fp32", "batch.micro=4"],
}

COUNTED = ["micro 1", "lean"]
# Each also runs with its videos split over the ranks. Every call then waits for the other rank, so they are few.
IN_PAIRS = ["fsdp.sequence=2", "batch.micro=12"]
SPLIT = ["micro 3", "lean", "lora", "continuation", "one pass", "long", "conditional", "uneven", "dmd", "controls"]
FOUR_HEADS = ["generator.architecture.num_attention_heads=4", *CASES["dmd"], *CASES["lean"]]
WINDOWED = ["generator.architecture.num_attention_heads=4", *CASES["long"], "lora.rank=2"]


class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts.update(name for name in ("allgather_base", "reduce_scatter", "alltoall") if name in str(func))
        return func(*args, **(kwargs or {}))


def outcome(bank, overrides, ranks=None, counted=False):
    """The first gradient, and two whole updates, the second of which shows stale gathered weights."""
    uneven = [] if {"generator=painter", "codec=pixels"} & set(overrides) else ["generator.architecture.ffn_dim=33"]
    step, logged = smoke_step(bank, *BASE, *uneven, *overrides, ranks=ranks), {}
    fresh, student = step.objectives[0], student_of(step)
    cotangents = {i: b.cotangents["motion"][row] for b in fresh.forward(1, {}) for row, i in enumerate(b.ids)}
    shards = student.ranks.gather(raw_gradient(step, metrics=logged))[: student.shard_count]
    norms = [step(1)["grad_norm"]]
    decoder = fresh.pipeline.feature_path.decoder
    collectives = Collectives()  # which makes every operation slow
    with (
        collectives if counted else nullcontext(),
        mock.patch.object(decoder, "decode", wraps=decoder.decode) as decode,
    ):
        norms.append(step(2)["grad_norm"])
    weights = student.ranks.gather(student.shards())[: student.shard_count]
    return {
        "weights": {name: torch.cat([shard[name] for shard in weights]) for name in weights[0]},
        "gradient": {name: torch.cat([shard[name] for shard in shards]) for name in shards[0]},
        "cotangents": {i: row for part in student.ranks.gather(cotangents) for i, row in part.items()},
        "logged": logged,
        "decoded": sum(len(call.args[0]) for call in decode.call_args_list),
        "norms": norms,
        "collectives": dict(collectives.counts),
        "ema_share": sum(map(torch.numel, step.student.ema.average.values()))
        / sum(map(torch.numel, student.parameters.values())),
        "sharded": all(isinstance(p, DTensor) for p in student.all_parameters.values()),
        "landmark_columns": fresh.losses[0].references.targets["motion"].landmarks.features.shape[1],
    }


def fault(bank, kind, ranks):
    """Inject a fault on rank 1 alone, and return what every rank saw."""
    step, add = smoke_step(bank, ranks=ranks), GradCache.add
    injected = {
        "shuffled": lambda cache, ids, *rest: add(cache, ids[::-1], *rest),
        "underfilled": lambda cache, ids, features, kept: None if kept else add(cache, ids, features, kept),
        "non-finite": lambda cache, ids, features, kept: add(cache, ids, {e: f / 0 for e, f in features.items()}, kept),
        "drift": lambda cache, ids, features, kept: add(cache, ids, features, kept and shifted(kept)),
    }
    GradCache.add = injected[kind] if ranks.rank == 1 else add
    try:
        seen = f"skipped {step(1)['skipped']}"
    except UserError as error:
        seen = str(error)
    finally:
        GradCache.add = add
    return ranks.gather((seen, step.student.optimizer_state.steps))


def resumed_from(folder, ranks):
    """Each rank's choice, when rank 1 alone cannot read the newest manifest."""
    store, read = CheckpointStore(folder, ranks), Path.open
    for update in (1, 2):
        store.save(
            update,
            {"weights": {"w": torch.ones(1)}},
            {"progress": {"update": update, "closes": None}, "settings": {}},
            ranks.rank,
        )

    def flaky(file, *arguments, **named):
        if ranks.rank == 1 and file.match("update_000002/manifest.json"):
            raise OSError("stale file handle")
        return read(file, *arguments, **named)

    with mock.patch.object(Path, "open", flaky):
        try:
            seen = store.latest().folder.name
        except (UserError, OSError):
            seen = "an error"
    return ranks.gather(seen)


def shifted(kept):
    return replace(kept, chunks=[replace(chunk, noisy=chunk.noisy + 1) for chunk in kept.chunks])


if __name__ == "__main__":
    out, bank = map(Path, sys.argv[1:])
    with launched(1) as ranks:
        if ranks.size == 2:
            results = {name: outcome(bank, overrides, ranks, name in COUNTED) for name, overrides in CASES.items()}
            results |= {
                f"split {name}": outcome(bank, [*CASES[name], *IN_PAIRS], ranks, name in COUNTED) for name in SPLIT
            }
            results |= {kind: fault(bank, kind, ranks) for kind in ("shuffled", "underfilled", "non-finite", "drift")}
            results["manifest"] = resumed_from(out.parent / "checkpoints", ranks)
        else:
            results = {"hybrid": outcome(bank, ["fsdp.replicas=2", *CASES["muon"]], ranks)}
            results["two pairs"] = outcome(bank, [*FOUR_HEADS, *IN_PAIRS], ranks)
            results["four peers"] = outcome(bank, [*WINDOWED, "fsdp.sequence=4", "batch.micro=6"], ranks)
        if ranks.is_main:
            torch.save(results, out)
