"""Faults of the machine that would otherwise show as a slow run, a hang or a late crash."""

import ctypes
import ipaddress
import os
import platform
import re
import socket
from pathlib import Path

import psutil
import torch

from trainer.errors import UserError

DEVICES = Path("/dev")
DRIVER = Path("/proc/driver/nvidia/version")
LEAST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h


def keep_freed_memory() -> None:
    """glibc would return each update's tensors to the system, and pay a page fault for each 4 kB of the next ones."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def wants_cpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return hidden or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"


def runs_on_a_cpu() -> bool:
    return wants_cpu() or not torch.cuda.is_available()


def require_usable_gpus() -> None:
    """Refuse to fall back to the CPU where there are GPUs, or to put two ranks on one."""
    if wants_cpu():
        return
    if torch.cuda.is_available():
        ranks, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
        if ranks > gpus:
            raise UserError(f"This node has {ranks} ranks but {gpus} visible GPUs. Lower --num_processes.")
        return
    allocated = any(os.environ.get(name, "0") != "0" for name in ("SLURM_GPUS_ON_NODE", "SLURM_GPUS"))
    # In a Slurm job without GPUs, the node's own are not this job's.
    present = "SLURM_JOB_ID" not in os.environ and any(DEVICES.glob("nvidia[0-9]*"))
    if allocated or present:
        raise UserError(
            f"There are GPUs here, but torch cannot use them: {_cause()}. "
            "To run on the CPU all the same, set CUDA_VISIBLE_DEVICES to an empty value."
        )


def _cause() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a build without CUDA. Install a CUDA build"
    found = re.search(r"(\d{3,})\.\d+", DRIVER.read_text()) if DRIVER.exists() else None
    least = LEAST_DRIVER.get(torch.version.cuda.split(".")[0], 0)
    if found and int(found[1]) < least:
        return (
            f"its CUDA {torch.version.cuda} needs NVIDIA driver {least}, and this one is {found[0]}. "
            "Update the driver, or install torch's CUDA 12 build as docs/clusters.md shows"
        )
    return "CUDA does not start. See whether `nvidia-smi` works here, and check CUDA_VISIBLE_DEVICES"


def require_reachable() -> None:
    """gloo tells other nodes the address that the host name maps to, and they cannot reach a loopback one."""
    several_nodes = int(os.environ.get("WORLD_SIZE", "1")) > int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if not several_nodes or "GLOO_SOCKET_IFNAME" in os.environ:
        return
    host, leader = socket.gethostname(), os.environ.get("MASTER_ADDR", "localhost")
    on_one_machine = leader != host and _is_loopback(leader)
    if _is_loopback(host) and not on_one_machine:
        raise UserError(
            f"The host name {host} maps to a loopback address, so other nodes cannot connect to it. "
            "Set GLOO_SOCKET_IFNAME to the interface between the nodes, such as eth0; `ip address` lists them."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(socket.gethostbyname(host)).is_loopback
    except OSError:  # gloo then falls back to loopback
        return True


def free_bytes(device: torch.device) -> int:
    return int(torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available)
