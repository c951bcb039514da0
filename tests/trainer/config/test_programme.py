"""Whatever the user adds trains, under every shipped recipe, or is refused."""

import pytest

from tests.helpers import ROOT
from trainer.assembly.settings import load_config
from trainer.config.stages import Programme
from trainer.errors import UserError

EXPERIMENTS = [[f"experiment={file.stem}"] for file in sorted((ROOT / "conf/experiment").glob("*.yaml"))]
MINE = "+objective.mine={_target_:my_seams.Critic,weight:2.0}"
ADDED = ["reward=[motion]", "train.anchor=0.5", "continuation.space=latents", "dmd={enabled:true,weight:3.0}", MINE]
WEIGHTS = {"rewards": 1, "anchor": 0.5, "continuation": 1, "dmd": 3, "mine": 2}


def main_stage(*overrides):
    return Programme.of(load_config([*overrides, "generator.checkpoint=random"])).main.objectives


RECIPES = [
    ["experiment=footage", "recipe=prediction"],
    ["recipe=own_clips"],
]


@pytest.mark.parametrize("recipe", EXPERIMENTS + RECIPES, ids=" ".join)
def test_all_that_is_added_is_in_the_main_stage_with_its_weight(recipe):
    assert main_stage(*recipe, *ADDED).items() >= WEIGHTS.items()


def test_a_list_of_ones_own_drops_the_recipes_objectives_and_none_of_ones_own():
    assert list(main_stage("experiment=footage", "match.objectives=[frames]")) == ["frames"]
    assert main_stage("experiment=footage", "match.objectives=[frames]", *ADDED) == {"frames": 1, **WEIGHTS}


@pytest.mark.parametrize(
    ("off", "name"),
    [("loss.enabled=false", "matching"), ("~objective.tether", "tether"), ("objective.tether.weight=0", "tether")],
)
def test_an_objective_of_a_recipes_list_can_be_switched_off(off, name):
    assert main_stage("experiment=footage").keys() - main_stage("experiment=footage", off).keys() == {name}


def test_an_objective_that_another_stage_has_stays_there():
    assert "mine" not in main_stage("experiment=smoke", MINE, "+stage.more={objectives:[mine],updates:1}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("match.objectives=[rewards]", "names rewards"),
        ("+stage.more={objectives:[flwo],updates:1}", "names flwo"),
        ("~objective.frames", "Every objective of the stage adapt is off"),
    ],
)
def test_a_list_that_cannot_hold_is_refused(override, message):
    with pytest.raises(UserError, match=message):
        main_stage("experiment=footage", override)
