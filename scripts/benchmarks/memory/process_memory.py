"""Reads memory figures from /proc, in bytes."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil


def tree_memory(root: int) -> int:
    """The PSS of a process tree's anonymous pages, plus the whole of each RAM-backed file that it has open.

    Libraries are left out, since their PSS moves whenever another Python process starts on the machine.
    """
    total, files = 0, {}
    for process in [psutil.Process(root), *psutil.Process(root).children(recursive=True)]:
        with suppress(ProcessLookupError, FileNotFoundError):
            total += _figure(process.pid, "smaps_rollup", "Pss_Anon")
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    if os.readlink(link).startswith(("/memfd:", "/dev/shm/")):
                        file = link.stat()
                        files[file.st_dev, file.st_ino] = file.st_blocks * 512
    return total + sum(files.values())


def own_memory(pid: int) -> int:
    """The pages that a process has allocated or copied for itself."""
    maps = psutil.Process(pid).memory_maps()
    return sum(one.private_dirty for one in maps if not one.path.startswith(("/memfd:", "/dev/shm/")))


def forget_peak() -> None:
    """Starts this process's high-water mark anew."""
    Path("/proc/self/clear_refs").write_text("5")


def freed_since_peak() -> int:
    """How far this process is below its high-water mark."""
    return _figure(os.getpid(), "status", "VmHWM") - _figure(os.getpid(), "status", "VmRSS")


def _figure(pid: int, file: str, name: str) -> int:
    (kibibytes,) = re.findall(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    return int(kibibytes) * 1024
