import socket
from pathlib import Path

import pytest
import torch

import train
from tests.helpers import refusal, smoke
from trainer.errors import UserError
from trainer.runtime import machine


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    Path("nvidia0").touch()
    Path("version").write_text(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024"
    )
    monkeypatch.setattr(machine, "DEVICES", tmp_path)
    monkeypatch.setattr(machine, "DRIVER", tmp_path / "version")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name in ("CUDA_VISIBLE_DEVICES", "ACCELERATE_USE_CPU", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)


def test_unusable_gpus_are_refused_unless_the_cpu_was_asked_for(old_driver, monkeypatch, capsys):
    assert "needs NVIDIA driver 580, and this one is 550.54" in refusal(capsys, train.main, smoke("run", "bank"))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    machine.require_usable_gpus()
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "8")
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(UserError, match="build without CUDA"):
        machine.require_usable_gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    machine.require_usable_gpus()


def test_a_loopback_host_name_is_refused_only_across_nodes(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node")
    monkeypatch.setattr(
        socket, "gethostbyname", {"node": "127.0.1.1", "leader": "192.0.2.1", "127.0.0.1": "127.0.0.1"}.get
    )
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    for name, value in {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    machine.require_reachable()
    monkeypatch.setenv("MASTER_ADDR", "leader")
    with pytest.raises(UserError, match="GLOO_SOCKET_IFNAME"):
        machine.require_reachable()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    machine.require_reachable()
