"""Each family against diffusers' own pipeline: before training, and as an export."""

import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import diffusers
import numpy as np
import pytest
import reelmatch
import torch
from PIL import Image

import train
from models.kv_cache import KVCache
from models.noise import RectifiedFlow, VariancePreserving
from models.rollout import Session, denoise
from models.schedule import Schedule
from scripts import check, evaluate, export, generate, plan, study, teacher
from tests.helpers import assert_identical, metrics, refusal, saved_tensors
from tests.pipelines import FAMILIES, PROMPTS, tiny
from trainer.assembly.settings import load_config
from trainer.errors import UserError
from trainer.networks.conditions import text_of
from trainer.storage.files import read_json

WITH_LORA = [family for family in FAMILIES if family not in ("ddpm", "wan_5b")]


def trained(pipelines, family, folder, *overrides):
    train.run(load_config(tiny(pipelines, family, f"run.dir={folder}", *overrides)))
    return Path(folder)


@pytest.fixture(scope="module")
def runs(pipelines, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return functools.cache(lambda family: trained(pipelines, family, root / family))


def in_our_layout(family, latents, shape):
    if family == "ltx_video":
        return latents.transpose(1, 2).reshape(len(latents), *shape)
    return latents.transpose(1, 2) if family == "cogvideox" else latents.reshape(len(latents), *shape)


def our_frames(model, family, seed):
    """From the noise that the pipeline draws for that seed, which lies in each family's own order."""
    (condition,) = model.embed(["a red circle"])
    maker, stream = model.ready(condition), torch.Generator().manual_seed(seed)
    channels, frames, rows, columns = shape = maker.latent_shape
    drawn = {"cogvideox": (1, frames, channels, rows, columns)}.get(family, (1, *shape))
    draws = [in_our_layout(family * (family == "cogvideox"), torch.randn(drawn, generator=stream), shape)]
    drawn = (1, frames * rows * columns, channels) if family == "ltx_video" else drawn
    draws.append(in_our_layout(family, torch.randn(drawn, generator=stream), shape))
    session = Session(maker.generator, maker.schedule, text_of([condition]), iter(draws).__next__, frames)
    pixels = model.codec.decode(session.step({}).clean)[0].transpose(0, 1)
    return pixels[0] if frames == 1 else pixels


@pytest.mark.parametrize("family", FAMILIES)
def test_our_prediction_is_the_original_pipelines_on_prompts_of_two_lengths(pipelines, runs, family):
    model, pipeline = (
        reelmatch.load(runs(family), "initial"),
        diffusers.DiffusionPipeline.from_pretrained(pipelines / family),
    )
    arguments = model.blueprint.family.call_arguments(**model.config.video.model_dump(), guidance=1.0)
    arguments |= {"batch_size": 2} if family == "ddpm" else {"prompt": PROMPTS[1:3]}
    scheduler, step, seen = pipeline.scheduler, pipeline.scheduler.step, []

    @functools.wraps(step)
    def spy(output, timestep, sample, **named):
        seen.append((output, timestep, sample))
        return step(output, timestep, sample, **named)

    scheduler.step = spy
    pipeline(**arguments, num_inference_steps=3, output_type="pt")
    conditions = model.embed(PROMPTS[1:3])
    maker = model.ready(conditions[0])
    output, timestep, sample = seen[1]
    output, sample = (in_our_layout(family, one, maker.latent_shape) for one in (output, sample))
    if family in ("ddpm", "stable_diffusion", "cogvideox"):
        signal, noise = (
            float(scheduler.alphas_cumprod[timestep]) ** 0.5,
            float(1 - scheduler.alphas_cumprod[timestep]) ** 0.5,
        )
        wanted = signal * sample - noise * output if family == "cogvideox" else (sample - noise * output) / signal
    else:
        signal, noise = 1 - float(timestep) / 1000, float(timestep) / 1000
        wanted = sample - noise * output
    level = torch.full((2,), noise / (signal + noise))
    found = denoise(maker.generator, sample / (signal + noise), level, KVCache(text_of(conditions), 1))
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=1e-4)


def test_each_card_gives_our_frames_in_a_process_without_us(pipelines, runs):
    sources = {str(runs(family) / "export/last"): (family, runs(family)) for family in FAMILIES}
    for family in WITH_LORA:
        run = trained(pipelines, family, f"lora_{family}", "lora={rank:2,alpha:4}", "optimizer.lr=0.05")
        export.main([f"source={run}", "weights=last", "format=adapter", f"out=adapter_{family}"])
        card = Path(f"adapter_{family}/README.md")
        card.write_text(card.read_text().replace('"BASE"', repr(str(pipelines / family))))
        sources[f"adapter_{family}"] = (family, run)
    arguments = [word for name in sources for word in (name, "7")]
    subprocess.run([sys.executable, "-P", Path(__file__).with_name("stock.py"), "frames.pt", *arguments], check=True)
    for name, frames in torch.load("frames.pt").items():
        family, run = sources[name]
        torch.testing.assert_close(
            frames, our_frames(reelmatch.load(run, "last"), family, 7), atol=5e-4, rtol=0, msg=name
        )
        assert (frames - our_frames(reelmatch.load(run, "initial"), family, 7)).abs().max() > 2e-3, name


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 6, 8])
@pytest.mark.parametrize("shift", [0.5, 1.0, 5.0])
def test_an_exported_scheduler_takes_the_trained_steps(steps, shift):
    asked = Schedule(tuple(1 - step / steps for step in range(steps)), shift=shift)
    scheduler = RectifiedFlow(pipeline_spaces_levels=False).scheduler(asked)
    scheduler.set_timesteps(steps)
    assert scheduler.sigmas[:-1].tolist() == pytest.approx(asked.sigmas(True), abs=1e-5)

    noise = VariancePreserving({"beta_schedule": "linear"})
    schedule = noise.schedule(Schedule(asked.levels, shift=1.0, start=0.64))
    scheduler = noise.scheduler(schedule)
    scheduler.set_timesteps(steps)
    kept = diffusers.DDPMScheduler().alphas_cumprod[scheduler.timesteps]
    torch.testing.assert_close(scheduler.alphas_cumprod[scheduler.timesteps], kept)
    assert ((1 - kept).sqrt() / ((1 - kept).sqrt() + kept.sqrt())).tolist() == pytest.approx(schedule.sigmas(True))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_reports_the_original_beside_the_student_and_names_no_folder(pipelines, runs, family):
    run = runs(family)
    rows = read_json(run / "summary.json")["comparison"]
    assert [(row["model"], row["steps"]) for row in rows] == [
        *(("original", 3), ("original", 2)),
        *(("student, before training", 2), ("student", 2)),
    ]
    assert all(row["seconds"] > 0 and "patch_distance" in row["scores"] for row in rows)
    assert ("motion" in rows[-1]["scores"]) == (family not in ("ddpm", "stable_diffusion"))
    report = (run / "report.html").read_text()
    assert "original, 2 steps" in report
    assert "<small>references</small>" in report
    assert "<small>real</small>" not in report
    assert "no score compares with real data" in report
    assert "licence as apache-2.0" in (run / "export/best/README.md").read_text()
    for file in (run / "export").rglob("*"):
        assert file.is_dir() or str(pipelines).encode() not in file.read_bytes(), file


@pytest.mark.parametrize("family", ["ddpm", "ltx_video"])
def test_a_stopped_run_resumes_to_the_same_weights(pipelines, runs, family):
    trained(pipelines, family, "parts", "train.updates=1")
    train.run(load_config(["resume=parts", "train.updates=null"]))
    assert [row["grad_norm"] for row in metrics("parts")] == [row["grad_norm"] for row in metrics(runs(family))]
    found, wanted = (
        {k: v for k, v in saved_tensors(run).items() if "best/" not in k} for run in ("parts", runs(family))
    )
    assert_identical(found, wanted)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "wan_5b"])
def test_the_planner_the_check_and_dmd_serve_every_family(pipelines, family, monkeypatch):
    own = tiny(pipelines, family, "data.cache=bank", "run.dir=run")
    plan.main([*own, "out=plan.json", "gpus=2"])
    plan.main([*own, "out=more.json", "gpus=2", "original.samples=1000"])
    less, more = read_json(Path("plan.json")), read_json(Path("more.json"))
    assert more["pflop"] == less["pflop"] > 0
    assert more["pflop_by_part"]["original model"] > 50 * less["pflop_by_part"]["original model"]
    assert more["hours"]["H100"] > less["hours"]["H100"]

    # A random VAE returns no clip well, which the check would refuse.
    monkeypatch.setattr("trainer.planning.rehearsal.WORST_CODEC_ERROR", 1.0)
    check.main([*own, "out=check.json"])
    assert read_json(Path("check.json"))["hours"] > 0

    run = trained(
        pipelines,
        family,
        "dmd",
        "loss.enabled=false",
        "dmd={enabled:true,every:1}",
        "optimizer=muon",
        "optimizer.matrices=blocks",
    )
    assert metrics(run)[-1]["dmd/loss"] > 0
    assert metrics(run)[-1]["grad_norm"] > 0


def test_a_check_samples_a_few_references_and_the_run_makes_only_the_rest(pipelines):
    check.main(tiny(pipelines, "ddpm", "data.cache=bank", "run.dir=run", "out=check.json"))
    assert read_json(Path("check.json"))["hours"] > 0
    first = {file: file.stat().st_mtime_ns for file in Path("bank/originals").rglob("*.png")}
    assert len(first) == 4
    trained(pipelines, "ddpm", "run", "data.cache=bank", "original.compared=0")
    assert len(list(Path("bank/originals").rglob("*.png"))) == 10
    assert first == {file: file.stat().st_mtime_ns for file in first}


def test_a_study_compares_matching_with_dmd(pipelines, monkeypatch):
    monkeypatch.setattr(
        "trainer.studies.study.run_locally", lambda trials, *_, **__: [train.main(t.overrides) for t in trials]
    )
    study.main([*tiny(pipelines, "ddpm"), "arms=[matching,dmd]", "seeds=[0]", "out=study"])
    assert [line.split(",")[0] for line in Path("study/results.csv").read_text().splitlines()] == [
        "arm",
        "matching",
        "dmd",
    ]
    assert Path("study/study.html").read_text().count('class="sample"') == 3


def test_an_export_stands_without_its_base_and_makes_pictures(pipelines, runs, monkeypatch):
    export.main([f"source={runs('stable_diffusion')}", "weights=last", "out=first"])
    wanted = reelmatch.load(runs("stable_diffusion"), "last").generate("blue", sample=1)
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("elsewhere").absolute()))
    export.main(["source=first", "out=second"])
    Path("prompts.txt").write_text("blue\n")
    generate.main(["source=second", "prompts=prompts.txt", "samples=2", "out=made"])
    (file,) = Path("made").glob("*-1.png")
    assert np.array_equal(np.asarray(Image.open(file)), wanted[0])
    assert Image.open("made/sheet.png").width > 2 * wanted.shape[2]


def test_an_export_is_replaced_only_on_request_and_can_be_trained_again(pipelines, runs, capsys):
    command = [f"source={runs('ddpm')}", "out=out"]
    export.main(command)
    assert "overwrite=true" in refusal(capsys, export.main, command)
    export.main([*command, "overwrite=true"])
    again = load_config(tiny(pipelines, "ddpm", "pretrained=out"))
    assert again.generator.architecture == load_config(tiny(pipelines, "ddpm")).generator.architecture


def test_the_teacher_samples_any_family_as_its_pipeline_does(pipelines, runs):
    teacher.main([f"model={pipelines}/ddpm", "samples=3", "steps=4", "precision=fp32", "out=own"])
    assert len(list(Path("own").glob("*.png"))) == 3
    evaluate.main([f"source={runs('ddpm')}", "videos=own", "out=scores.json"])
    assert read_json(Path("scores.json"))["videos"] == 3


def changed_copy(pipelines, **index):
    copy = Path(shutil.copytree(pipelines / "ddpm", "copy"))
    (copy / "model_index.json").write_text(json.dumps(read_json(copy / "model_index.json") | index))
    return copy


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"_class_name": "FluxPipeline"}, "These can: CogVideoXPipeline, DDPMPipeline, DDIMPipeline, LTXPipeline"),
        ({"_class_name": ["my_code", "DDPMPipeline"]}, "cannot be a student"),
        ({"unet": ["my_code", "UNet2DModel"]}, "code that is not run here"),
        ({"unet": ["diffusers", "UNet1DModel"]}, "not a UNet2DModel"),
    ],
)
def test_other_pipelines_and_remote_code_are_refused(pipelines, capsys, index, message):
    assert message in refusal(capsys, train.main, [f"pretrained={changed_copy(pipelines, **index)}"])


@pytest.mark.parametrize(
    ("family", "override", "message"),
    [
        ("ddpm", "video.frames=2", "must be 1 for a model of pictures"),
        ("ddpm", "video.height=16", "must be 8 and 8"),
        ("ddpm", "sampler.levels=[1.0,0.2]", "Use [1,0.5]"),
        ("ddpm", "sampler.shift=3", "Move sampler.start"),
        ("ddpm", "reward=[motion]", "Pictures do not move"),
        ("ddpm", "data.prompts=any.txt", "reads no text"),
        ("ddpm", "recipe=wan", "Leave out recipe="),
        ("wan", "sampler.start=0.5", "must be 1 for a flow model"),
        ("wan", "sampler.window=4", "needs a causal student"),
        ("wan", "data.prompts=null", "Add data.prompts=FILE"),
        ("ltx_video", "video.frames=8", "1 more than a multiple of 4"),
        ("cogvideox", "video.frames=5", "multiple of 8"),
    ],
)
def test_settings_that_a_family_cannot_honour_are_refused(pipelines, capsys, family, override, message):
    assert message in refusal(capsys, train.main, tiny(pipelines, family, override))


def test_what_needs_a_causal_student_says_so(runs):
    model = reelmatch.load(runs("ltx_video"))
    for work in (
        lambda: model.session("blue"),
        lambda: model.generate("blue", frames=17),
        lambda: model.generate("blue", then={4: "red"}),
        lambda: model.generate("blue", start=np.zeros((8, 8, 3), np.uint8)),
    ):
        with pytest.raises(UserError, match="needs a causal student"):
            work()
    assert model.generate("blue").shape == (9, 32, 64, 3)
