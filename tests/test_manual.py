"""The examples, the manual's snippets and the docstrings run, and importing the package is quiet."""

import doctest
import importlib
import os
import pkgutil
import runpy
from dataclasses import fields
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from conftest import python
from pages import run_page

import pyro_tprior
from pyro_tprior.blueprint import Blueprint
from pyro_tprior.tables.links.blueprint import LinkedBlueprint
from pyro_tprior.training.options import Config, Options, flag

ROOT = Path(__file__).parent.parent
DATA_DIR = os.environ.get("PYRO_TPRIOR_DATA")
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]
TASKS = ("README", "pricing", "forecast", "stress-test", "anomalies", "imputation", "synthetic")
# What each example's story claims, as a test of the names that it leaves behind.
CLAIMS = {
    "01_five_priors": lambda names: all(
        (run.metrics["elbo"] > -11) == bool(run.config.df) and run.metrics["rmse"] < 0.1
        for run in names["runs"].values()
    ),
    "02_from_normal_to_t": lambda names: min(names["history"][-1]) < 8 and max(names["history"][-1]) > 15,
    "03_flow_guide": lambda names: all(run.metrics["elbo"] > -1.2 for run in names["runs"].values()),
    "04_semi_supervised": lambda names: names["accuracy"] > 0.95,
    "05_new_family": lambda names: (
        names["runs"]["laplace"].sample(10**5).max() > 1.5 * names["runs"]["mvn-diag"].sample(10**5).max()
    ),
    "06_table": lambda names: names["scores"].nlargest(30).index.isin(names["faults"]).sum() >= 11,
    "08_t3_vae": lambda names: (
        0.6 < np.divide(*(np.quantile(np.abs(each), 0.99) for each in names["means"].values())) < 1.5
    ),
    "07_omniglot": lambda names: names["run"].metrics["ssim"] > names["run"].metrics["ssim_blank"],
    "09_heavy_tailed_guide": lambda names: (
        names["widths"]["AutoMultivariateStudentT"] > 1.3 * names["widths"]["AutoNormal"]
    ),
    "10_conditional_vae": lambda names: (
        (errors := {name: (each - names["quantiles"]["truth"]).abs() for name, each in names["quantiles"].items()})
        and errors["t prior"].mean() < 0.4 * errors["normal prior"].mean()
        and errors["t prior"][:, 1].max() < 0.3
    ),
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, monkeypatch):
    if "omniglot" in example.stem:
        monkeypatch.setenv("PYRO_TPRIOR_DATA", DATA_DIR or pytest.skip("PYRO_TPRIOR_DATA is not set"))
    matplotlib.use("agg")
    names = runpy.run_path(str(example))
    names["plt"].close("all")
    assert CLAIMS[example.stem](names) and len(list(Path().glob("*.png"))) == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_snippets(page, monkeypatch):
    if page.stem in TASKS:  # Their commands run as written, on a tenth of the default schedule.
        for blueprint in Blueprint, LinkedBlueprint:
            monkeypatch.setattr(blueprint, "steps", lambda *_: 300)
    matplotlib.use("agg")
    names, commands = run_page(page)
    assert len(commands) >= 3 or page.stem not in TASKS
    if "plt" in names:
        names["plt"].close("all")


def test_docstrings():
    modules = [
        importlib.import_module(found.name) for found in pkgutil.walk_packages(pyro_tprior.__path__, "pyro_tprior.")
    ]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


QUIET_IMPORT = """
import sys, pyro, torch, numpy
def state():
    settings = torch.get_default_dtype(), torch.get_num_threads(), torch.distributions.Distribution._validate_args
    generators = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    registries = list(pyro.get_param_store()), set(vars(torch.nn.Module)), dir(torch.ops)
    return settings, generators, registries, pyro.settings.get()
before, loaded = state(), set(sys.modules)
import pyro_tprior
from dataclasses import fields
from pyro_tprior.training.options import Config, Options, flag
assert state() == before
print(*{name.partition(".")[0] for name in set(sys.modules) - loaded})
"""


def test_importing_loads_nothing_heavy_and_changes_nothing():
    loaded = set(python("-c", QUIET_IMPORT).stdout.split())
    assert "pyro_tprior" in loaded and not loaded & {
        "matplotlib",
        "pandas",
        "pyarrow",
        "duckdb",
        "sklearn",
        "skimage",
        "PIL",
    }


def test_every_option_shows_in_the_help_and_to_an_editor(cli):
    names, usage = [option.name for option in fields(Config)], cli("train", "--help")
    assert list(Options.__annotations__) == [*names, "encoder", "decoder", "vae"]
    assert all(f"\n        {name} (" in pyro_tprior.train.__doc__ and flag(name) in usage for name in names)
    assert usage.index("--out") < usage.index("Reading a table:") < usage.index("--sep") < usage.index("--lr")
