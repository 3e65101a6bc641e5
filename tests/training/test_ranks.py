"""Two processes on gloo, on this machine."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import assert_same_run

import pyro_tprior as tp

RANK = """
import os, signal, sys, numpy as np, pyro, torch, pyro_tprior as tp
from pyro_tprior.training import loop, optimizer
rank, rows = os.environ.get("RANK"), np.load("rows.npy")
"""

# Each row's noise is a function of the row, so one process on the joined batch has the same noise.
GRADIENTS = """
class RowNoise(tp.VAE):
    def guide(self, x):
        with self.rows(x):
            q = self.posterior(x).base_dist
            pyro.sample("z", pyro.distributions.Delta(q.loc + q.scale * torch.sin(9 * x[:, :2]), event_dim=1))

seen, norm = [], optimizer.joint_norm
optimizer.joint_norm = lambda grads: seen.append(torch.cat([grad.flatten() for grad in grads])) or norm(grads)
for count in (10, 8):  # The last batch has 3 rows, or 1, which leaves a rank with none.
    options = dict(latent_dim=2, hide=0, hidden=4, batch_size=7, validation=0, epochs=2, compile="off")
    tp.train(rows[:count], vae=RowNoise, **options)
torch.save(torch.stack(seen), f"gradients-{rank}.pt")
run = tp.train(rows, epochs=2, batch_size=7, hidden=8)
assert run.step == "traced"
torch.save(run.vae.state_dict(), f"weights-{rank}.pt")
"""

DYING = """
from pyro_tprior.training import checkpoint_timer
checkpoint_timer._MIN_SECONDS = checkpoint_timer._SPACING = 0
block = loop.Trainer._block
def fatal(trainer, order, epoch):
    if rank == "1" and epoch == 1 and trainer.progress.step:
        os.kill(os.getpid(), signal.SIGKILL)
    return block(trainer, order, epoch)
tp.train("rows.npy", epochs=3, batch_size=7, hidden=8, out="whole")
loop.Trainer._block = fatal
tp.train("rows.npy", epochs=3, batch_size=7, hidden=8, out="run")
"""


@pytest.fixture(autouse=True)
def loopback(rows, monkeypatch):
    np.save("rows.npy", rows)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def run_ranks(script, count):
    """Each process's exit status and errors. Nothing watches over them, as on separate machines."""
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(count)}
    command = [sys.executable, "-c", RANK + script]
    processes = [
        subprocess.Popen(command, env=shared | {"RANK": str(rank)}, stderr=subprocess.PIPE, text=True)
        for rank in range(count)
    ]
    try:
        return [(process.communicate(timeout=200)[1], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_ranks_agree_with_each_other_and_with_one_process():
    for errors, status in run_ranks(GRADIENTS, 1):
        assert status == 0, errors
    alone = torch.load("gradients-0.pt")
    for errors, status in run_ranks(GRADIENTS, 2):
        assert status == 0, errors
    assert len(alone) == 8
    torch.testing.assert_close(torch.load("gradients-1.pt"), alone, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(torch.load("weights-0.pt"), torch.load("weights-1.pt"), rtol=0, atol=0)


def test_when_a_rank_dies_the_other_exits_and_torchrun_resumes():
    (errors, status), (_, killed) = run_ranks(DYING, 2)
    assert (status, killed) == (1, -9) and "lost another rank" in errors
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={free_port()}", "-m", "pyro_tprior", "train", "--resume", "--out", "run"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0 and result.stdout.count("Saved:") == 1, result.stderr
    assert_same_run(tp.load("run"), tp.load("whole"))
    assert Path("run/report.png").exists()
