"""Runs whole commands, and watches their time and memory."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def run_command(*args):
    """Its seconds, and samples of the memory that it has allocated (MB, mapped files aside). Linux only."""
    start, samples = time.perf_counter(), []
    process = subprocess.Popen([sys.executable, "-m", "pyro_tprior", *map(str, args)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(OSError, IndexError):
            samples.append(int(Path(f"/proc/{process.pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{args} failed")
    return time.perf_counter() - start, samples
