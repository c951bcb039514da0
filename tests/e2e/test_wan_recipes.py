"""The published recipes on small random models in the hub's layout, with only sizes and paths overridden."""

import html
import json
import shutil
from pathlib import Path

import pytest
import reelmatch
import torch
from diffusers import WanPipeline, WanTransformer3DModel
from PIL import Image
from safetensors.torch import save_file

import train
from models.codecs.tiny import published_layers
from models.weights.read import open_weights
from scripts import export, generate, prepare, teacher, verify
from tests import oracles
from tests.clips import read_all, shape_folder, steered_folder
from tests.helpers import (
    FLOAT64,
    ROOT,
    assert_identical,
    exported,
    flip_byte,
    launch,
    metrics,
    read_lines,
    refusal,
    relative_error,
    train_smoke,
)
from tests.small_models import encoder_overrides
from tests.steps import conditional, job_and_steps, main_step, raw_gradient
from trainer.assembly.settings import load_config
from trainer.data.listing.columns import Columns
from trainer.data.listing.manifest import list_sources
from trainer.data.video.reading import to_frames
from trainer.data.video.writing import write_mp4
from trainer.runtime.seeding import derive
from trainer.storage.files import read_json


@pytest.fixture(scope="module")
def sizes(small_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    tiny = published_layers(width=8).state_dict(prefix="decoder.")
    tiny["decoder.22.bias"].fill_(0.5)  # away from the clamp, which would cut the gradient
    save_file(tiny, small_models / "taew2_1.safetensors")
    tiny = published_layers(8, 48, 2).state_dict(prefix="decoder.")
    tiny["decoder.22.bias"].fill_(0.5)
    save_file(tiny, small_models / "taew2_2.safetensors")
    return [
        *(f"wan={small_models}/wan", f"generator.checkpoint={small_models}/wan", "run.dir=run", "run.threads=1"),
        "adapt.when=never",
        *(f"data.path={shape_folder(folder / 'clips', range(10), frames=21)}", f"data.cache={folder}/bank"),
        *("video={frames:21,height:16,width:16,fps:8}", "eval={videos:4,previews:1}", "wandb.mode=disabled"),
        *(f"judge.resnet50.model={small_models}/resnet50", "judge.resnet50={layers:[2],frames:2,size:32}"),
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
    export.main(["source=run", "weights=last", "format=self_forcing", "out=model.pt"])
    assert_identical(WanTransformer3DModel.from_pretrained("folder").state_dict(), last)
    assert_identical(open_weights("model.pt", "generator_ema").tensors, last)

    Path("prompts.txt").write_text("a red circle\na blue square\nmoving up\n")
    launch("-m", "scripts.generate", "source=model.pt", "prompts=prompts.txt", "out=two", ranks=2)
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
        (["experiment=wan_1_3b_image", "encoder=[vjepa2]", "codec.gradient=exact"], ["vjepa2"]),
        (
            ["experiment=wan_1_3b_long", "continuation.clips=2", "long.frames=69", "sampler={window:7,sink:1,span:8}"],
            ["videomae_v2", "wan_latent"],
        ),
    ],
)
def test_other_recipes_run(small_models, sizes, overrides, names):
    arguments = [*overrides, *sizes, *encoders(small_models, *names), *FLOAT64, "train.updates=1"]
    if overrides[0] in ("experiment=virdm", "experiment=direct", "experiment=wan_1_3b_long"):
        arguments += [f"codec.training_decoder.model={small_models}", "codec.training_decoder.width=8"]
        arguments += [f"prompt_encoder.model={small_models}/siglip2"]
    if overrides[0] == "experiment=virdm":
        arguments += ["encoder.vjepa2.tokens=null"]
    if overrides[0] in ("experiment=direct", "experiment=wan_1_3b_long"):
        arguments += [
            "encoder.videomae_v2.layers=[2,3]",
            "encoder.videomae_v2.whole=[3]",
            "continuation.space=videomae_v2.3",
        ]
    if overrides[0] == "experiment=wan_1_3b_long":
        arguments += ["encoder.videomae_v2.tokens=null", "encoder.wan_latent.tokens=null"]
    # An untrained VAE gives all clips nearly the same latents, and so a very narrow kernel.
    arguments += ["loss.bandwidth=100", "batch={population:2,gradient:2,exit_groups:1}"]
    train.main(arguments)
    (row,) = metrics("run")
    fresh = main_step(job_and_steps(load_config(arguments))[1]).objectives[0]
    wanted = oracles.one_graph_gradient(fresh, 1, range(2))
    norm = sum(float(gradient.square().sum()) for gradient in wanted.values()) ** 0.5
    assert row.get("continuation/mmd_grad_norm", row["grad_norm"]) == pytest.approx(norm, rel=1e-4)
    assert [key[4:].split(".")[0] for key in row if key.startswith("mmd/")] == names
    assert ("time/decode_backward" in Path("run/metrics.jsonl").read_text()) == (names != ["wan_latent"])


def test_wan_5b_from_clips_to_a_video_of_a_picture(small_models, sizes):
    five = small_models / "wan_5b"
    arguments = [
        "experiment=wan_5b",
        *sizes,
        *encoders(small_models, "videomae_v2", "wan_latent"),
        "continuation.clips=2",
    ]
    arguments += [f"{key}={five}" for key in ("wan", "generator.checkpoint", "encoder.wan_latent.model")]
    arguments += [
        "encoder.videomae_v2={layers:[2,3],whole:[3]}",
        "continuation.space=videomae_v2.3",
        "loss.bandwidth=100",
    ]
    arguments += [f"codec.training_decoder.model={small_models}", "codec.training_decoder.width=8"]
    arguments += [f"prompt_encoder.model={small_models}/siglip2", "video={height:32,width:32}", "data.cache=bank"]
    arguments += ["batch={population:2,gradient:2,exit_groups:1}"]
    prepare.main(arguments)
    for updates in (1, 2):
        train.main([*arguments, f"train.updates={updates}"])
    assert [row["grad_norm"] > 0 for row in metrics("run")] == [True, True]
    assert {"eval/picture/jump", "eval/judge/resnet50"} <= metrics("run")[-1].keys()
    export.main(["source=run", "weights=last", "out=folder"])
    assert_identical(WanTransformer3DModel.from_pretrained("folder").state_dict(), exported("run"))
    Image.new("RGB", (40, 40), "red").save("start.png")
    Path("prompts.txt").write_text("a red circle")
    generate.main(["source=folder", "prompts=prompts.txt", "out=made", "start=start.png", "frames=33"])
    assert read_all(next(Path("made").glob("*.mp4"))).shape == (33, 32, 32, 3)


def test_the_fast_recipe_trains_and_goes_on_without_a_judge_that_cannot_be_had(small_models, sizes, capsys):
    arguments = ["experiment=wan_1_3b_fast", *sizes, "encoder=[pixels]", "codec.training_decoder.width=8"]
    arguments += [
        f"codec.training_decoder.model={small_models}",
        "batch={population:4,gradient:2,exit_groups:1,immediate:true}",
    ]
    train.main([*arguments, "judge.resnet50.model=./nowhere", "train.updates=1"])
    assert "without its optional judge" in capsys.readouterr().out
    train.main([*arguments, "train.updates=2"])
    assert [(row["skipped"], "eval/judge" in row) for row in metrics("run")] == [(0, False), (0, True)]


def test_the_teacher_makes_the_pipelines_own_videos_on_two_ranks_and_resumes(small_models, capsys):
    Path("p.txt").write_text("a red circle\na blue square\n")
    arguments = [f"model={small_models}/wan", "prompts=p.txt", "out=refs", "video={frames:5,height:16,width:16,fps:8}"]
    arguments += ["steps=2", "precision=fp32", "crf=0"]
    teacher.main(arguments)
    assert "2 clips made and 2 already there" in launch("-m", "scripts.teacher", *arguments, "samples=2", ranks=2)
    (row, *_), seed = read_lines("refs/metadata.jsonl"), torch.Generator().manual_seed(derive(0, "a red circle", 0))
    size = {"num_frames": 5, "height": 16, "width": 16, "num_inference_steps": 2}
    wanted = WanPipeline.from_pretrained(small_models / "wan")(row["text"], generator=seed, output_type="pt", **size)
    write_mp4(Path("wanted.mp4"), [to_frames(wanted.frames[0].transpose(0, 1))], 8, 0)
    assert Path("refs", row["file_name"]).read_bytes() == Path("wanted.mp4").read_bytes()
    assert "steps: was 2, now 3" in refusal(capsys, teacher.main, [*arguments, "steps=3"])
    assert len(list_sources(Path("refs"), Columns()).sources) == 4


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


def test_conditional_matching_reaches_wan_through_its_vae(small_models, sizes):
    own = [*conditional("spaces:[latents,vjepa2],pasts:1,rollouts:2"), "codec.gradient=exact", "encoder=[vjepa2]"]
    arguments = ["experiment=wan_1_3b", *own, *sizes, *encoders(small_models, "vjepa2"), *FLOAT64]
    step = main_step(job_and_steps(load_config([*arguments, "batch={population:2,gradient:2,exit_groups:1}"]))[1])
    assert relative_error(raw_gradient(step), oracles.conditional_gradient(step.objectives[0], 1)[1]) < 1e-6


def test_wan_1_3b_control(small_models, sizes):
    arguments = ["experiment=wan_1_3b_control", *sizes, "encoder=[vjepa2]", *encoders(small_models, "vjepa2")]
    arguments += [f"data.path={steered_folder(Path('takes'), frames=21)}", "data.cache=bank", "lora.rank=2"]
    arguments += [f"codec.training_decoder.model={small_models}", "codec.training_decoder.width=8"]
    arguments += [
        "adapt={when:always,updates:1,clips:2}",
        "match.updates=1",
        "objective.conditional={pasts:2,chunks:1}",
    ]
    train.main([*arguments, "batch={population:2,gradient:2,exit_groups:1}", "loss.bandwidth=100"])
    assert {"mmd/vjepa2", "conditional/loss", "eval/replay/error_20"} <= metrics("run")[-1].keys()
    assert exported("run")["control_embedder.linear_1.weight"].shape[1] == 2 * 4
    session = reelmatch.load("run").session("a shape")
    assert [len(session.step(controls=rows)) for rows in ([1, 2], [[1, 2]] * 12)] == [9, 12]


def test_self_forcing(small_models, sizes, capsys):
    arguments = ["experiment=self_forcing", *sizes, *encoders(small_models, "vjepa2"), "match.updates=5"]
    arguments += [
        "batch={population:2,gradient:2}",
        f"dmd.teacher.model={shutil.copytree(small_models / 'wan', 'teacher')}",
    ]
    train.main(arguments)
    assert ["dmd/loss" in row for row in metrics("run")] == [False] * 4 + [True]
    assert all(row["dmd.critic/grad_norm"] > 0 for row in metrics("run"))
    flip_byte(next(Path("teacher/transformer").glob("*.safetensors")))
    assert "dmd.teacher.model" in refusal(capsys, train.main, [*arguments, "train.updates=6"])


def without_clips(sizes):
    Path("prompts.txt").write_text("a red circle\na green square\na blue triangle\n")
    kept = [one for one in sizes if not one.startswith("data.")]
    return [*kept, "data.prompts=prompts.txt", "original={samples:6,steps:2}", "train.updates=1"]


def test_the_pilot_makes_its_references_and_ends_with_both_videos_and_a_verdict(small_models, sizes, monkeypatch):
    def from_the_hub(repository, allow, ignore=None):
        assert repository == "gdhe17/Self-Forcing"
        shutil.copy("prompts.txt", allow[0])
        return Path()

    monkeypatch.setattr("models.hub._snapshot", from_the_hub)
    own = [one for one in without_clips(sizes) if not one.startswith("data.prompts")]
    own += [f"codec.training_decoder.model={small_models}/taew2_1.safetensors", "codec.training_decoder.width=8"]
    own += [f"prompt_encoder.model={small_models}/siglip2", "prompt_encoder.positions=8"]
    own += [*encoder_overrides(small_models, "vjepa2")[:2], "batch={population:2,gradient:2,exit_groups:1}"]
    train.main(["experiment=wan_1_3b_pilot", *own])
    (clips,) = Path("cache").glob("*/clips.jsonl")
    assert sorted(row["caption"] for row in read_lines(clips)) == sorted(
        2 * Path("prompts.txt").read_text().splitlines()
    )
    assert all(Path("run/samples", kind, "00.mp4").is_file() for kind in ("reference", "initial", "best"))
    answer = json.loads(Path("run/summary.json").read_text())["verdict"]["answer"]
    assert answer.startswith("Training")
    assert answer in html.unescape(Path("run/report.html").read_text())


def test_self_forcing_needs_only_prompts(small_models, sizes):
    own = [*without_clips(sizes), *encoder_overrides(small_models, "vjepa2"), "encoder.vjepa2.landmarks=null"]
    own += [f"dmd.teacher.model={small_models}/wan", "dmd.every=1", "batch={population:2,gradient:2}"]
    train.main(["experiment=self_forcing", *own])
    assert metrics("run")[0]["grad_norm"] > 0


def test_the_known_answer_agrees_with_diffusers_and_a_wrong_layer_does_not(small_models, monkeypatch):
    export.main([f"source={small_models}/wan", "format=self_forcing", "out=released.pt"])
    command = ["source=released.pt", f"wan={small_models}/wan", "video={frames:9,height:16,width:16}"]
    verify.main(command)
    assert len(read_all(Path("verify/video.mp4"))) == 9
    assert read_json(Path("verify/verify.json"))["largest_difference"] < 1e-4

    monkeypatch.setattr("models.generators.causal_wan.ROTARY_BASE", 3.0)
    with pytest.raises(SystemExit):
        verify.main(command)
    assert not read_json(Path("verify/verify.json"))["agree"]


def test_plain_wan_and_its_original_layout_get_the_right_advice(small_models, capsys):
    Path("prompts.txt").write_text("a red circle\n")
    command = ["prompts=prompts.txt", "out=videos"]
    assert "scripts.teacher" in refusal(capsys, generate.main, [f"source={small_models}/wan", *command])
    Path("original").mkdir()
    Path("original/Wan2.1_VAE.pth").touch()
    named = [f"source={small_models}/wan", "experiment=wan_1_3b", "wan=original"]
    assert "ends in -Diffusers" in refusal(capsys, generate.main, [*named, *command])
