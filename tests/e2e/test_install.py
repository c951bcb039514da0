"""The package as a user gets it. Its dependencies are borrowed from this environment, to save installing them."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helpers import ROOT, metrics


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_and_trains_from_another_folder(tmp_path, origin):
    run("git", "clone", "--quiet", ROOT, "clone")
    package = f"git+file://{tmp_path}/clone"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./clone")
        package = next(tmp_path.glob("*.whl"))
    venv.create("env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", package)
    shutil.rmtree("clone")
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    assert run(python, "-c", "import train; print(train.__file__)").startswith(str(site))
    run(python, "-m", "accelerate.commands.launch", "-m", "train", "experiment=smoke", "wandb.mode=disabled")
    assert len(metrics("runs/smoke")) == 4
    assert run(python, "-c", "import reelmatch; print(reelmatch.load('runs/smoke').generate('a').shape)").startswith(
        "(4,"
    )
    assert run("env/bin/reelmatch-status", "experiment=smoke").startswith("finished")
    run("env/bin/reelmatch-export", "source=bundled:demo_warm_start", "out=warm")
    assert all(Path(site, name).is_file() for name in ("scripts/slurm/common.sh", "conf/accelerate/one_node.yaml"))
