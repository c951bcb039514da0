"""The clips choose a recipe and some defaults, before anything reads the settings."""

import json
from pathlib import Path

import pytest
import yaml

import train
from scripts import plan, prepare
from tests.footage import SHORT, captioned, film, takes
from tests.helpers import exported, metrics, refusal, relative_error
from trainer.assembly.settings import load_config
from trainer.storage.run_folder import RunFolder


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    home = tmp_path_factory.mktemp("clips")
    film(home / "films/one.mp4", 1, rate=10, width=64)
    film(home / "films/two.mp4", 2, rate=30, width=64)
    captioned(home / "captioned", 33)
    takes(home / "controls", rate=20)
    return home


@pytest.mark.parametrize(
    ("folder", "fps", "width", "patch"),
    [("films", 10, 128, [1, 4, 8]), ("captioned", 12, 64, [1, 4, 4]), ("controls", 20, 64, [1, 4, 4])],
)
def test_the_printed_settings_follow_the_clips_and_say_why(clips, capsys, folder, fps, width, patch):
    train.main([f"data.path={clips / folder}", "--cfg", "job"])
    printed = capsys.readouterr().out
    assert printed.startswith("# The recipe is recall, because prediction needs many recordings")
    shown = yaml.safe_load(printed)
    assert (shown["video"]["fps"], shown["video"]["width"]) == (fps, width)
    assert shown["generator"]["architecture"]["patch_size"] == patch
    assert bool(shown["controls"]["signals"]) == (folder == "controls")
    assert not list(Path().iterdir())


def test_what_the_user_sets_wins_on_the_command_line_and_in_a_file(clips, tmp_path):
    steered = f"data.path={clips / 'controls'}"
    config = load_config([steered, "encoder=[pixels,motion]", "adapt.clips=8", "video.fps=5"])
    assert (config.encoder["pixels"].weight, config.objective["frames"].arguments["chunks"]) == (2, 8)
    assert config.video.fps == 5
    assert "next_frame" in load_config([steered, "recipe=prediction"]).objective
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\ndefaults: [footage]\nvideo: {fps: 5}\n")
    own = [f"hydra.searchpath=['file://{tmp_path}']", "experiment=mine", steered]
    config = load_config(own)
    assert (config.video.fps, config.origin.recipe) == (5, "recall")
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [footage, override /recipe: prediction]\n"
    )
    assert load_config(own).origin.recipe == "prediction"


@pytest.mark.parametrize("effort", ["quick", "standard", "gpu_128"])
def test_the_number_of_captions_changes_nothing_in_the_training(clips, effort):
    def training(folder):
        config = load_config([f"data.path={folder}", f"effort={effort}"])
        return config.generator, config.objective, config.adapt, config.match, config.optimizer

    assert training(captioned(Path("few"), 4)) == training(clips / "captioned")


def test_a_bank_without_its_clips_gives_the_same_settings(clips):
    def deciding(config):
        return config.sampler, config.optimizer, config.video, config.eval.metric, config.origin.recipe

    named = [f"data.path={clips / 'films'}", "data.default_caption=blocks", "data.cache=bank"]
    prepare.main(["experiment=smoke", *named, "video={frames:8,height:32,width:32,fps:10}"])
    with_clips = load_config(["experiment=demo", *named])
    assert deciding(load_config(["experiment=demo", "data.cache=bank"])) == deciding(with_clips)
    assert (len(with_clips.sampler.levels), with_clips.eval.metric) == (4, "judge")


def test_the_planner_counts_the_recipe_that_the_clips_choose(clips):
    def pflop(*overrides):
        plan.main([f"data.path={clips / 'captioned'}", *overrides, "out=plan.json"])
        return json.loads(Path("plan.json").read_text())["pflop"]

    assert pflop() == pflop("recipe=recall") != pflop("recipe=prediction")


@pytest.mark.parametrize("folder", ["films", "controls"])
def test_a_reward_changes_the_weights_and_the_run_keeps_what_was_printed(clips, capsys, folder):
    command = [f"data.path={clips / folder}", *SHORT, "run.dir=run", "+reward.red={_target_:my_parts.Red,weight:100}"]
    train.main([*command, "--cfg", "job", "--resolve"])
    shown = yaml.safe_load(capsys.readouterr().out)
    train.main(command)
    assert RunFolder(Path("run")).config() == shown
    assert "reward/red" in metrics("run")[-1]
    train.main(["fork=run@conditional", "run.dir=plain", "~reward.red"])
    assert relative_error(exported("run"), exported("plain")) > 1e-5

    again = load_config(command)
    assert (again.plain(), again.notices) == (shown, [])


def test_sizes_that_the_weights_would_override_are_refused(capsys):
    command = ["experiment=smoke", "generator.checkpoint=bundled:demo_student", "generator.architecture.num_layers=9"]
    assert "num_layers=9 does nothing" in refusal(capsys, train.main, command)
