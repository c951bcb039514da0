import subprocess
import sys

import pytest
import yaml

import train
from tests.helpers import ROOT, refusal
from trainer.assembly.blueprint import Blueprint
from trainer.assembly.settings import load_config
from trainer.config.checks import check_training
from trainer.config.stored import stored_config
from trainer.errors import UserError

EXPERIMENTS = [f"experiment={file.stem}" for file in sorted((ROOT / "conf/experiment").glob("*.yaml"))]
EXPERIMENTS.remove("experiment=pretrained")  # it needs a pipeline, which tests/families has


@pytest.mark.parametrize("choice", EXPERIMENTS)
def test_every_shipped_config_is_valid_and_can_be_stored(choice):
    config = load_config([choice, "generator.checkpoint=random"])
    check_training(config, ranks=config.fsdp.sequence)
    Blueprint(config).verify()
    assert stored_config(config.plain(), []).plain() == config.plain()


def test_published_recipe():
    config = load_config(["experiment=wan_1_3b"])
    assert (config.batch.population, config.batch.gradient, config.batch.reference_rows) == (256, 128, 128)
    assert [(e.weight, e.landmarks) for e in config.encoder.values()] == [(10, 256), (1, 1024), (1, 256)]
    assert (config.optimizer.arguments["betas"], config.optimizer.clip, config.match.updates) == ([0, 0.999], 10, 150)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batch.populaton=8", "Did you mean batch.population?"),
        ("+batch.extra=8", "batch.extra=8: unknown key"),
        ("experiment=smok", "Available options"),
        ("batch.micro=two", "batch.micro=two: input should be a valid integer"),
        ("optimizer.lr=nan", "optimizer.lr=nan"),
        ("batch.gradient=16", "exceeds batch.population"),
        ("batch.exit_groups=3", "multiples of 3"),
        ("loss.monte_carlo_share=2", "loss.monte_carlo_share=2"),
        ("loss.diagonal=maybe", "loss.diagonal=maybe"),
        ("+encoder.pixels.sise=3", "Pixels takes size"),
        ("sampler.levels=[0.5,1]", "must start at 1"),
        ("video.frames=5", "Use 4 or 6"),
        ("video.height=20", "multiples of 8"),
        ("train.parameters=nothing", "matches no parameter"),
        ("generator.checkpoint=/absent.pt", "/absent.pt does not exist"),
        ("eval.metric=beauty", "Choose from"),
        ("data.path=/absent", "/absent does not exist"),
        ("seed=1,2", "scripts.sweep"),
        ("--multirun", "scripts.sweep"),
        ("seed", "key=value"),
        ("data.path=", "shell variable is unset"),
        ("run.dir=", "shell variable is unset"),
        ("batch.population=1000000000", "16384"),
        ("batch.reference=1000000000", "batch.reference=1000000000"),
        ("eval.videos=1000000000", "16384"),
        ("generator.architecture.num_layers=1000000000", "between 1 and 1000"),
        ("generator.architecture.num_layers=0", "between 1 and 1000"),
        ("loss.bandwidth=1e300", "loss.bandwidth=1e+300"),
        ("loss.floor=nan", "loss.floor=nan"),
        ("loss.floor=true", "a number is needed"),
        ("optimizer.lr=true", "a number is needed"),
        ("run=5", "run=5"),
        ("video=5", "video=5"),
        ("--resolve", "Add --cfg job"),
        ("--config-dir=absent", "absent does not exist"),
        ("--config-name=absent", "Cannot find primary config 'absent'"),
        ("resume=absent", "not the folder of a run"),
        ("loss.kernel=energy", "Add loss=monte_carlo"),
        ("+encoder.pixels.optional=true", "only a judge has that setting"),
        ("+encoder.pixels.score=fvd", "only a judge has that setting"),
        ("+judge.x={_target_:models.encoders.texture.Texture,weight:2}", "only an encoder has that setting"),
        ("+judge.x={_target_:models.encoders.texture.Texture,landmarks:2}", "only an encoder has that setting"),
        ("dmd.teacher.model=owner/name", "does nothing with dmd.enabled=false"),
        ("lora.alpha=4", "does nothing with lora.rank=null"),
        ("adapt.updates=4", "does nothing with adapt.when=never"),
        ("+data.when_varied={batch:{micro:4}}", "unknown key"),
        ("seed=${if_set:1,2,3}", "docs/changelog.md has the upgrade step"),
        ("+reward.mine.weight=1", "reward.mine._target_"),
    ],
)
def test_a_slip_gets_one_message(capsys, override, message):
    assert message in refusal(capsys, train.main, ["experiment=smoke", override])


def test_a_slip_does_not_wait_for_torch():
    code = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nimport train\n"
    code += "try: train.main(['experiment=smoke', 'batch.gradient=999'])\n"
    code += "except SystemExit: print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_geometry_is_checked_against_the_ranks():
    with pytest.raises(UserError, match="4 exit groups, each dealt evenly to 64 ranks"):
        check_training(load_config(["experiment=wan_1_3b"]), ranks=64)
    check_training(load_config(["experiment=wan_1_3b", "batch.exit_groups=2"]), ranks=64)


def test_the_folder_is_named_by_what_changes_the_result():
    def folder(*overrides):
        return load_config(overrides).run.dir

    assert folder().endswith("/runs/demo")
    assert folder("seed=1", "optimizer.lr=1") == folder("optimizer.lr=1", "batch.micro=2", "train.updates=9", "seed=1")
    assert len({folder(), folder("seed=1"), folder("optimizer.lr=1e-3"), folder("optimizer.lr=1e+3")}) == 4


@pytest.mark.parametrize("name", ["my clips (été), v2", "it's $5", "2024", "[a]=b", "a\\b"])
def test_paths_stay_text(tmp_path, name):
    assert load_config([f"data.path={name}"]).data.path == str(tmp_path / name)


def test_a_stored_config_is_neither_interpolated_nor_trusted():
    stored = load_config([]).plain()
    stored["data"]["default_caption"] = "${oc.env:HOME}"
    assert stored_config(stored, []).data.default_caption == "${oc.env:HOME}"
    stored["codec"]["_target_"] = "subprocess.Popen"
    with pytest.raises(UserError, match="outside code"):
        stored_config(stored, [])
    with pytest.raises(UserError, match="not a class defined in"):
        Blueprint(stored_config(stored, ["codec._target_=models.hub.Path"])).verify()


def test_own_experiments_and_printing_the_config(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\ndefaults: [smoke]\nseed: 7\n")
    train.main(["--config-dir", str(tmp_path), "experiment=mine", "--cfg", "job"])
    assert yaml.safe_load(capsys.readouterr().out)["seed"] == 7


@pytest.mark.parametrize("experiment", ["demo", "smoke", "bench_generator", "direct"])
def test_a_chosen_option_beats_the_experiment_but_only_in_what_it_says(experiment):
    plain = load_config([f"experiment={experiment}"])
    chosen = load_config([f"experiment={experiment}", "sampler=two_step", "loss=hybrid", "optimizer=muon"])
    assert (chosen.sampler.levels, len(chosen.sampler.first_chunk_levels)) == ((1, 0.5), 4)
    assert (chosen.loss.monte_carlo_share, chosen.optimizer.target[-4:]) == (pytest.approx(1 / 3), "Muon")
    assert (chosen.sampler.chunk_frames, chosen.loss.bandwidth) == (plain.sampler.chunk_frames, plain.loss.bandwidth)
    assert chosen.optimizer.lr == plain.optimizer.lr
    assert len(load_config([f"experiment={experiment}", "sampler=four_step"]).sampler.levels) == 4
    assert load_config([f"experiment={experiment}", "sampler.levels=[1.0]", "sampler=two_step"]).sampler.levels == (1,)


def test_groups_and_additions_work_on_stored_settings():
    stored = load_config(["experiment=smoke"]).plain()
    changed = stored_config(
        stored, ["sampler=four_step", "encoder=[pixels,dinov2]", "reward=[motion]", "optimizer=muon"]
    )
    assert (len(changed.sampler.levels), changed.sampler.chunk_frames, changed.optimizer.lr) == (4, 2, 1e-3)
    assert (list(changed.encoder), changed.encoder["pixels"].arguments["size"]) == (["pixels", "dinov2"], 4)
    assert list(changed.reward) == ["motion"]
    assert list(stored_config(stored, ["~encoder.motion", "batch={micro:5}"]).encoder) == ["pixels"]
    assert stored_config(stored, ["codec=tiny", "wan=owner/name"]).codec.arguments["model"] == "owner/name"
    with pytest.raises(UserError, match=r"Did you mean batch\.micro"):
        stored_config(stored, ["batch.mikro=1"])


def test_the_other_recipes_have_their_releases_values():
    virdm, direct = (load_config([f"experiment={name}"]) for name in ("virdm", "direct"))
    assert (virdm.optimizer.lr, virdm.optimizer.arguments["betas"], virdm.loss.arguments["floor"]) == (
        2e-6,
        [0.9, 0.95],
        1e-7,
    )
    wan = direct.encoder["wan_latent"].arguments
    assert [wan[key] for key in ("noised", "own_text", "layers", "timestep", "tokens")] == [False, True, [9], 300, 256]
    assert direct.encoder["videomae_v2"].arguments["whole"] == [24]
    for config in (virdm, direct):
        assert config.prompt_encoder.arguments["model"].endswith("so400m-patch16-256")
