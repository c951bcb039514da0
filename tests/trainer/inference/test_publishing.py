import json
import re
import shutil
from pathlib import Path

import pytest
import reelmatch
import torch
from huggingface_hub import ModelCard
from safetensors import safe_open
from safetensors.torch import load_file

from scripts import evaluate, export
from tests.helpers import assert_identical, exported, refusal, relative_error, train_smoke
from trainer.tracking.text import with_error


def test_an_export_has_a_card_and_no_local_path_and_opens_elsewhere(finished_run, tmp_path_factory, monkeypatch):
    export.main([f"source={finished_run}", "out=folder"])
    for form, out in (("self_forcing", "a.pt"), ("comfyui", "a.safetensors")):
        export.main([f"source={finished_run}", f"format={form}", f"out={out}"])
    files = [*Path("folder").iterdir(), *(finished_run / "export").glob("*/*"), Path("a.pt"), Path("a.safetensors")]
    assert [file for file in files if str(tmp_path_factory.getbasetemp()).encode() in file.read_bytes()] == []
    summary = json.loads((finished_run / "summary.json").read_text())
    for place in ("folder", finished_run / "export/best"):
        card = ModelCard.load(Path(place, "README.md"))
        assert card.data.pipeline_tag == "text-to-video"
        for part in ("reelmatch.load", "optimizer.lr: 0.001", with_error(summary["best"], "patch_distance")):
            assert part in card.text
    assert "## Scores" not in (finished_run / "export/ema/README.md").read_text()
    monkeypatch.setenv("XDG_STATE_HOME", "another user")
    assert (reelmatch.load("folder").generate("a cat") == reelmatch.load("a.safetensors").generate("a cat")).all()
    evaluate.main(["source=folder", "out=scores.json"])
    assert json.loads(Path("scores.json").read_text())["mmd"] == pytest.approx(summary["best"]["mmd"])


def test_an_export_opens_elsewhere_however_its_base_model_was_spelled(small_models, monkeypatch):
    for number, spelling in enumerate(("wan", "./wan", str(Path("wan").absolute()))):
        shutil.copytree(small_models / "wan", "wan")
        export.main(["source=wan", f"wan={spelling}", "video={frames:9,height:16,width:16}", f"out=folder{number}"])
        shutil.rmtree("wan")
        monkeypatch.setenv("XDG_STATE_HOME", f"another user {number}")
        assert len(reelmatch.load(f"folder{number}").generate("a")) == 9


def test_comfyui_gets_wans_own_names_and_the_header_that_makes_it_causal(fixtures):
    original = load_file(fixtures / "causal_wan/weights.safetensors")
    export.main([f"source={fixtures}/causal_wan/weights.safetensors", "format=comfyui", "out=a.safetensors"])
    assert_identical(load_file("a.safetensors"), {name.removeprefix("model."): w for name, w in original.items()})
    with safe_open("a.safetensors", "pt") as file:
        assert json.loads(file.metadata()["config"]) == {"transformer": {"causal_ar": True}}


def test_a_lora_applied_as_comfyui_does_gives_the_trained_weights(bank, capsys):
    train_smoke("run", bank, "lora={rank:2,alpha:6}", "optimizer.lr=0.01")
    for name, form, weights in (
        ("base", "comfyui", "initial"),
        ("all", "comfyui", "last"),
        ("lora", "comfyui_lora", "last"),
    ):
        export.main(["source=run", f"format={form}", f"weights={weights}", f"out={name}.safetensors"])
    base, lora, wanted = (load_file(f"{name}.safetensors") for name in ("base", "lora", "all"))
    assert relative_error(base, wanted) > 1e-3
    for name in list(base):
        key = f"diffusion_model.{name.removesuffix('.weight')}"
        if f"{key}.lora_B.weight" in lora:
            base[name] = base[name] + torch.mm(lora.pop(f"{key}.lora_B.weight"), lora.pop(f"{key}.lora_A.weight"))
    assert (lora, len(wanted)) == ({}, len(exported("run")))
    assert relative_error(base, wanted) < 1e-6
    assert re.search("pickle", refusal(capsys, export.main, ["source=run", "format=comfyui", "out=model.ckpt"]))
