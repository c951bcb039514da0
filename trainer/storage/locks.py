"""One writer for a folder."""

from pathlib import Path

from filelock import FileLock

LOCK = ".lock"


def folder_lock(folder: Path) -> FileLock:
    """The system frees it when its holder dies, wherever the file system has `flock`."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / LOCK, timeout=1)


def stale_lock_advice(folder: Path) -> str:
    return f"If there is no such job, the file system lacks flock and a killed one left {folder / LOCK}: delete it."
