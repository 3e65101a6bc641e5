import os
import subprocess
import sys

import numpy as np
import pyro
import pytest
import torch
from click.testing import CliRunner

from pyro_tprior.cli import main
from pyro_tprior.compiled import WholeStep
from pyro_tprior.compiled.backends import replay

# The tests run side by side, a core each.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

PRIORS = ["mvn-diag", "mvn-full", "mvt-diag", "mvt-full", "batch-st"]


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="Where tests that name no device run.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def fresh_state(request, tmp_path, monkeypatch):
    if request.config.getoption("device") == "cuda":
        assert torch.cuda.is_available(), "--device cuda needs a GPU"
    elif not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYRO_TPRIOR_DATA", raising=False)


@pytest.fixture(params=PRIORS)
def prior(request):
    return request.param


@pytest.fixture
def rows():
    """150 rows of four correlated, heavy-tailed columns, each in its own units."""
    rng = np.random.default_rng(0)
    clean = rng.standard_t(4, (150, 2)) @ rng.normal(size=(2, 4))
    return (clean + 0.1 * rng.normal(size=(150, 4))) * [1, 10, 0.1, 5] + [0, 100, -3, 7]


@pytest.fixture
def unfused(monkeypatch):
    """`compile="on"` without the wait for Inductor."""
    monkeypatch.setattr(replay, "fused", replay.traced)
    monkeypatch.setattr(WholeStep, "fused", lambda self: self.traced)


@pytest.fixture
def cli():
    def invoke(*args):
        result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


@pytest.fixture
def cli_error():
    """Runs a command that must fail with one line, and gives that line."""

    def invoke(*args):
        result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code != 0, result.output
        (line,) = result.stderr.strip().splitlines()
        assert line.startswith("Error: ")
        return line

    return invoke


def python(*args, **options):
    result = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result


def assert_same_run(first, second):
    torch.testing.assert_close(first.vae.state_dict(), second.vae.state_dict(), rtol=0, atol=0)
    assert first.history.drop(columns="seconds").equals(second.history.drop(columns="seconds"))
