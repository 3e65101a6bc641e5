"""The user's own parts train, save, load and resume."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import assert_same_run, python
from torch import nn

import pyro_tprior as tp

PLUGIN = """
import pyro.distributions as dist, pyro_tprior as tp

class Laplace(tp.Family):
    num_inputs = property(lambda self: self.dim)
    def prior(self): return dist.Laplace(self.prior_loc, self.prior_scale).to_event(1)
    def posterior(self, inputs): return dist.Laplace(inputs, 0.3).to_event(1)
"""


class Shifted(tp.VAE):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.shift = nn.Parameter(torch.zeros(self.latent.dim))

    def guide(self, x):
        with self.rows(x):
            shift = dist.transforms.AffineTransform(self.shift, 1.0, event_dim=1)
            pyro.sample("z", dist.TransformedDistribution(self.posterior(x), shift))


class Offset(tp.VAE):
    def model(self, x):
        with self.rows(x):
            self.observe(0 * self.decoder(pyro.sample("z", self.prior())) + 2, x)


class Heteroscedastic(tp.Likelihood):
    num_inputs = property(lambda self: 2 * self.features)

    def forward(self, inputs):
        loc, raw_scale = inputs.chunk(2, dim=-1)
        return dist.Laplace(loc, nn.functional.softplus(raw_scale) + 0.01)


class WideT(tp.MVTDiag):
    pass


def stock_encoder():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 4))


CLASSES = [{"vae": Shifted}, {"likelihood": Heteroscedastic}, {"prior": WideT}, {"decoder": nn.Linear}]


@pytest.mark.parametrize("parts", CLASSES, ids=lambda parts: next(iter(parts)))
def test_classes_need_only_be_imported(parts, rows):
    options = {"latent_dim": 2, "batch_size": 4, "hidden": 8, **parts}
    whole = tp.train(rows, epochs=2, **options)
    assert whole.step == ("traced" if "decoder" in parts else "plain")
    tp.train(rows, out="run", epochs=1, **options)
    assert_same_run(tp.train(rows, out="run", resume=True, epochs=2), whole)
    np.testing.assert_array_equal(tp.load("run").reconstruct(rows), whole.reconstruct(rows))


def test_instances_are_passed_again(rows):
    def parts():
        return {"encoder": stock_encoder(), "prior": tp.MVTDiag("w", 2, df_min=5)}

    whole = tp.train(rows, epochs=2, batch_size=4, **parts())
    assert whole.step == "traced" and pyro.param("w.df") > 5
    tp.train(rows, out="run", epochs=1, batch_size=4, **parts())
    assert_same_run(tp.train(rows, out="run", resume=True, epochs=2, **parts()), whole)
    assert_same_run(tp.load("run", **parts()), whole)
    with pytest.raises(ValueError, match=r"needs its encoder, a torch.*Sequential"):
        tp.load("run", prior=parts()["prior"])


@pytest.mark.filterwarnings("error::UserWarning")
def test_own_parts_take_the_fast_step_when_asked(rows, monkeypatch):
    monkeypatch.setattr("pyro_tprior.compiled.backends.replay.fused", tp.compiled.backends.replay.traced)
    options = {"vae": Shifted, "likelihood": Heteroscedastic, "epochs": 3, "hidden": 8}
    fast, plain = (tp.train(rows, compile=each, **options) for each in ("on", "off"))
    torch.testing.assert_close(fast.vae.state_dict(), plain.vae.state_dict())
    assert fast.vae.shift.abs().min() > 0


def test_answers_go_through_an_overridden_model(rows):
    run = tp.train(rows, vae=Offset, epochs=1)
    np.testing.assert_allclose(run.reconstruct(rows[:1])[0], run.schema.center + 2 * np.array(run.schema.scale))


def test_a_parameter_that_could_not_be_saved_is_refused(rows):
    class Stray(tp.VAE):
        def guide(self, x):
            super().guide(x * pyro.param("gain", torch.ones(())))

    with pytest.raises(ValueError, match="not part of the VAE"):
        tp.train(rows, vae=Stray, epochs=1)


def test_a_class_that_is_not_imported_is_named(rows):
    tp.train(rows, vae=Shifted, epochs=1).save("run")
    command = [sys.executable, "-m", "pyro_tprior", "sample", "run", "-o", "out.csv"]
    assert "test_parts.Shifted, which is not imported" in subprocess.run(command, capture_output=True, text=True).stderr


def test_an_entry_point_brings_a_family_to_the_command_line(tmp_path):
    Path("plugin.py").write_text(PLUGIN)
    Path("plugin-1.dist-info").mkdir()
    Path("plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("plugin-1.dist-info/entry_points.txt").write_text("[pyro_tprior.families]\nlaplace = plugin:Laplace\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    trained = python("-m", "pyro_tprior", "train", "--prior", "Laplace", "--epochs", 1, "--out", "run", env=environment)
    assert "laplace prior" in trained.stdout
    assert '"elbo"' in python("-m", "pyro_tprior", "evaluate", "run", env=environment).stdout


def test_a_taken_name_is_refused():
    with pytest.raises(ValueError, match="belongs to"):
        tp.register_family("batch-st")(WideT)


def test_a_guide_of_ones_own_keeps_the_table_model_and_gets_one_tensor(rows):
    run = tp.train(rows.round(1), vae=Shifted, epochs=1)
    batch, _ = run.schema.encode(rows.round(1), torch.device("cpu"))
    assert isinstance(run.vae, Shifted) and run.config.likelihood == "columns"
    assert torch.equal(run.vae.argument(batch), torch.cat([batch.cells, batch.below, batch.above], 1))
    np.testing.assert_array_equal(copy.deepcopy(run).log_prob(rows), run.log_prob(rows))
    ours, losses = tp.train(rows.round(1), epochs=1, device="cpu").vae, []
    for x in (batch, run.vae.argument(batch)):
        pyro.set_rng_seed(0)
        losses.append(pyro.infer.Trace_ELBO().loss(ours.model, ours.guide, x))
    assert losses[0] == losses[1]
