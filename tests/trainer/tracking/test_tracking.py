import json
import socket
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.lib.wbauth import write_netrc_auth

from tests.clips import shape_folder
from tests.helpers import assert_same_run, read_lines, smoke_config, train_smoke
from trainer.tracking.dashboard import workspace
from trainer.tracking.wandb_run import resolve_mode


def records(run):
    """wandb's offline log: a 7-byte header, then LevelDB blocks of 32 KiB."""
    for file in sorted(Path(run).glob("wandb/offline-run-*/*.wandb")):
        content, offset, pending = file.read_bytes(), 7, b""
        while offset + 7 <= len(content):
            if (left := -offset % 32768) and left < 7:
                offset += left
            length, kind = int.from_bytes(content[offset + 4 : offset + 6], "little"), content[offset + 6]
            pending += content[offset + 7 : offset + 7 + length]
            offset += 7 + length
            if kind in (1, 4):  # whole, or the last piece
                yield Record.FromString(pending)
                pending = b""


def history(run):
    rows = [record.history.item for record in records(run) if record.HasField("history")]
    return [{".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in row} for row in rows]


def test_the_offline_run_holds_the_metrics_videos_config_and_export(finished_run):
    rows = history(finished_run)
    assert [row["update"] for row in rows] == [0, 1, 2, 3, 4]
    for logged, recorded in zip(rows[1:], read_lines(finished_run / "metrics.jsonl"), strict=True):
        assert logged.items() >= recorded.items()
    assert "moving" in json.dumps({key: value for key, value in rows[2].items() if key.startswith("samples")})
    everything = list(records(finished_run))
    assert "batch" in {item.key for record in everything for item in record.run.config.update}
    assert any(record.metric.glob_name == "*" and record.metric.step_metric == "update" for record in everything)
    assert [record.artifact.type for record in everything if record.HasField("artifact")] == ["model"]


def test_one_id_for_life(bank):
    for updates in (1, 2):
        train_smoke("run", bank, "wandb.mode=offline", f"train.updates={updates}")
    ids = [record.run.run_id for record in records("run") if record.HasField("run")]
    assert len(ids) > 1
    assert set(ids) == {json.loads(Path("run/status.json").read_text())["id"]}


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Video"])
def test_a_wandb_failure_never_stops_training(bank, finished_run, monkeypatch, capsys, broken):
    monkeypatch.setattr(broken, lambda *_, **__: 1 / 0)
    assert_same_run(train_smoke("run", bank, "wandb.mode=offline"), finished_run)
    assert capsys.readouterr().out.count("warning: wandb could not") == 1
    assert wandb.run is None


@pytest.fixture
def own_login(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))


def test_auto_follows_wandbs_own_login_host_and_offline_switch(own_login):
    assert resolve_mode("auto") == "offline"
    write_netrc_auth(host=wandb.Settings().base_url, api_key="a" * 40)  # as `wandb login` does
    assert resolve_mode("auto") == "online"
    Path("settings").write_text("[default]\nmode = offline\n")
    assert resolve_mode("auto") == "offline"
    Path("settings").write_text("[default]\nbase_url = http://127.0.0.1:9\n")
    assert resolve_mode("auto") == "offline"
    write_netrc_auth(host="http://127.0.0.1:9", api_key="a" * 40)
    assert resolve_mode("auto") == "online"


def test_an_unreachable_server_means_offline_and_finishing_has_a_limit(own_login, bank, capsys, monkeypatch):
    asked, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **options: asked.append(options) or init(**options))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        Path("settings").write_text(f"[default]\nbase_url = http://127.0.0.1:{closed.getsockname()[1]}\n")
        run = train_smoke("run", bank, "wandb.mode=online", "train.updates=1")
    assert "does not answer), so it logs offline" in capsys.readouterr().out
    assert [row["update"] for row in history(run)] == [0, 1]
    assert [(o["mode"], o["resume"], o["settings"].finish_timeout) for o in asked] == [("offline", "allow", 60)]


@pytest.mark.parametrize("dmd", [False, True])
def test_every_dashboard_panel_names_a_logged_metric(dmd):
    overrides = ["encoder=[pixels]", "encoder@judge=[motion]", "continuation.space=latents", "train.updates=1"]
    overrides += [f"dmd.enabled={dmd}", "dmd.every=1"]
    overrides += ["data.shapes=80", "eval.videos=16"]  # enough for precision and coverage
    logged = {
        name
        for row in history(train_smoke("run", "bank", "wandb.mode=offline", *overrides))
        for key in row
        for name in (key, key.split(".")[0])
    }
    panels = [
        panel for section in workspace(smoke_config(*overrides), "team", "view").sections for panel in section.panels
    ]
    named = {name for panel in panels for name in getattr(panel, "media_keys", None) or [panel.x, *panel.y]}
    assert {"samples", "mmd/pixels", "eval/judge/motion", "memory/replay"} <= named <= logged


def test_the_report_is_self_contained_and_captions_stay_text(tmp_path):
    clips = shape_folder(tmp_path / "clips", range(10))
    for file in clips.glob("*.txt"):
        file.write_text("<script>alert(1)</script> & ${x}")
    page = (train_smoke("run", "bank", f"data.path={clips}", "train.updates=1") / "report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; &amp; ${x}" in page
    assert "<script" not in page
    assert page.count('src="data:video/mp4') == 6
    assert page.count("src=") == page.count('src="data:')
