"""The published recipes on small random models in the hub's layout, with only sizes and paths overridden."""

import shutil
from pathlib import Path

import pytest
import torch
from diffusers import WanPipeline, WanTransformer3DModel
from safetensors.torch import save_file

import train
from models.codecs.tiny import published_layers
from models.weights.read import open_weights
from scripts import export, generate
from tests import oracles
from tests.clips import read_all, shape_folder
from tests.helpers import (
    CPU,
    FLOAT64,
    ROOT,
    assert_identical,
    exported,
    flip_byte,
    launch,
    metrics,
    refusal,
    relative_error,
    train_smoke,
)
from tests.small_models import encoder_overrides
from trainer.assembly.job import build_job
from trainer.assembly.student import initial_weights
from trainer.config.load import load_config
from trainer.runtime.ranks import Ranks


@pytest.fixture(scope="module")
def sizes(small_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    tiny = published_layers(width=8).state_dict(prefix="decoder.")
    tiny["decoder.22.bias"].fill_(0.5)  # away from the clamp, which would cut the gradient
    save_file(tiny, small_models / "taew2_1.safetensors")
    return [
        *(f"wan={small_models}/wan", f"generator.checkpoint={small_models}/wan", "run.dir=run", "run.threads=1"),
        *(f"data.path={shape_folder(folder / 'clips', range(10), frames=21)}", f"data.cache={folder}/bank"),
        *("video={frames:21,height:16,width:16,fps:8}", "eval={videos:4,previews:1}", "wandb.mode=disabled"),
    ]


def encoders(root, *names):
    return [override for name in names for override in encoder_overrides(root, name)]


def test_wan_1_3b_on_two_ranks_from_clips_to_videos(small_models, sizes):
    arguments = ["experiment=wan_1_3b", *sizes, *encoders(small_models, "dinov3", "vjepa2", "videomae_v2")]
    arguments += ["batch={population:4,gradient:2,exit_groups:1}"]
    launch("-m", "scripts.prepare", *arguments, ranks=2)
    assert "Extracting" not in launch(ROOT / "train.py", *arguments, "train.updates=1", ranks=2)
    assert "Resumed from update 1" in launch(ROOT / "train.py", *arguments, "train.updates=2", ranks=2)
    assert [(row["update"], row["skipped"]) for row in metrics("run")] == [(1, 0), (2, 0)]
    assert {"mmd/dinov3", "mmd/vjepa2", "mmd/videomae_v2"} <= metrics("run")[0].keys()
    initial, last = open_weights(str(small_models / "wan")).tensors, exported("run")
    assert all(not torch.equal(last[name], initial[name]) for name in last if name.endswith("weight"))

    export.main(["source=run", "weights=last", "out=folder"])
    export.main(["source=run", "format=self_forcing", "out=model.pt"])
    assert_identical(WanTransformer3DModel.from_pretrained("folder").state_dict(), last)
    assert_identical(open_weights("model.pt", "generator_ema").tensors, exported("run", "ema"))

    Path("prompts.txt").write_text("a red circle\na blue square\nmoving up\n")
    launch("-m", "scripts.generate", "source=model.pt", "weights=last", "prompts=prompts.txt", "out=two", ranks=2)
    generate.main(["source=folder", "prompts=prompts.txt", "out=one"])
    videos = {file.name: file.read_bytes() for file in Path("two").glob("*.mp4")}
    assert len(videos) == 3
    assert videos == {file.name: file.read_bytes() for file in Path("one").glob("*.mp4")}
    assert read_all(next(Path("one").glob("*.mp4"))).shape == (21, 16, 16, 3)


@pytest.mark.parametrize(
    ("overrides", "names"),
    [
        (["experiment=virdm", "sampler=one_step"], ["vjepa2"]),
        (["experiment=direct", "continuation.clips=2"], ["videomae_v2", "wan_latent"]),
        (["experiment=wan_1_3b_two_encoders", "sampler=two_step", "codec.gradient=exact"], ["vjepa2", "videomae_v2"]),
        (["experiment=wan_14b", "encoder=[wan_latent]"], ["wan_latent"]),
    ],
)
def test_other_recipes_run(small_models, sizes, overrides, names):
    arguments = [*overrides, *sizes, *encoders(small_models, *names), *FLOAT64, "train.updates=1"]
    if overrides[0] in ("experiment=virdm", "experiment=direct"):
        arguments += [f"codec.training_decoder.model={small_models}", "codec.training_decoder.width=8"]
        arguments += [f"prompt_encoder.model={small_models}/siglip2"]
    if overrides[0] == "experiment=virdm":
        arguments += ["encoder.vjepa2.tokens=null"]
    if overrides[0] == "experiment=direct":
        arguments += [
            "encoder.videomae_v2.layers=[2,3]",
            "encoder.videomae_v2.whole=[3]",
            "continuation.space=videomae_v2.3",
        ]
    # An untrained VAE gives all clips nearly the same latents, and so a very narrow kernel.
    arguments += ["loss.bandwidth=100", "batch={population:2,gradient:2,exit_groups:1}"]
    train.main(arguments)
    (row,) = metrics("run")
    config = load_config(arguments)
    weights = initial_weights(config)
    fresh = build_job(config, Ranks(CPU), weights).stages(weights).main().objectives[0]
    wanted = oracles.one_graph_gradient(fresh, 1, range(2))
    norm = sum(float(gradient.square().sum()) for gradient in wanted.values()) ** 0.5
    assert row.get("continuation/mmd_grad_norm", row["grad_norm"]) == pytest.approx(norm, rel=1e-4)
    assert [key[4:].split(".")[0] for key in row if key.startswith("mmd/")] == names
    assert ("time/decode_backward" in Path("run/metrics.jsonl").read_text()) == (names != ["wan_latent"])


def test_an_adapter_loads_in_diffusers_and_equals_the_merged_export(bank):
    train_smoke("run", bank, "lora={rank:2,alpha:6}", "optimizer.lr=0.01")
    export.main(["source=run", "weights=initial", "out=base"])
    export.main(["source=run", "weights=ema", "format=adapter", "out=adapter"])
    model = WanTransformer3DModel.from_pretrained("base")
    base = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.load_lora_adapter(WanPipeline.lora_state_dict("adapter", weight_name="pytorch_lora_weights.safetensors"))
    model.fuse_lora()
    model.unload_lora()
    assert relative_error(model.state_dict(), exported("run", "ema")) < 1e-6
    assert relative_error(base, exported("run", "ema")) > 1e-3


def test_a_name_filter_trains_only_what_it_names(bank, capsys):
    train_smoke("run", bank, "train.parameters=[attn2,proj_out]")
    export.main(["source=run", "weights=initial", "out=base"])
    base, last = open_weights("base").tensors, exported("run")
    assert {name for name in last if not torch.equal(base[name], last[name])} == {
        n for n in last if "attn2" in n or "proj_out" in n
    }
    assert "lora.rank" in refusal(capsys, export.main, ["source=run", "format=adapter", "out=adapter"])


@pytest.mark.parametrize("key", ["codec.model", "codec.training_decoder.model"])
def test_a_resume_with_other_decoder_weights_is_refused(small_models, sizes, capsys, key):
    arguments = ["experiment=wan_1_3b", *sizes, "encoder=[pixels]", "codec=tiny", "codec.training_decoder.width=8"]
    arguments += [f"codec.training_decoder.model={small_models}", "train.updates=0"]
    train.main(arguments)
    moved = shutil.copytree(small_models, "moved")
    changed = f"{key}={moved}" + ("/wan" if key == "codec.model" else "")
    train.main([*arguments, changed])
    flip_byte(next(Path("moved/wan/vae" if key == "codec.model" else "moved").glob("*.safetensors")))
    assert f"{key}: was contents" in refusal(capsys, train.main, [*arguments, changed])
