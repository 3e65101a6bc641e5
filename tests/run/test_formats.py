"""Every released format opens and resumes, and a damaged folder gets a clear message."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_parts  # noqa: F401
from conftest import assert_same_run, python

import pyro_tprior as tp
from pyro_tprior.run import record
from pyro_tprior.run.folder import RunFolder

FIXTURES = Path(__file__).parent.parent / "fixtures"
FORMAT_1, FORMAT_2 = FIXTURES / "format-1", FIXTURES / "format-2"


def each_of(*formats):
    paths = [path for folder in formats for path in sorted(folder.iterdir())]
    return pytest.mark.parametrize("fixture", paths, ids=lambda path: f"{path.parent.name}-{path.name}")


every_fixture = each_of(FORMAT_1, FORMAT_2)


def input_of(fixture):
    return next(fixture.glob("input.*"))


def as_numbers(answer, schema):
    """Without carried columns, and with each level as its position."""
    if isinstance(answer, pd.DataFrame):
        answer = answer.drop(columns=list(schema.carried))
        for name in answer.columns.intersection(list(schema.levels)):
            answer[name] = [schema.levels[name].index(str(level)) for level in answer[name]]
    return np.asarray(answer, float)


def assert_answers_as_saved(run, fixture):
    for verb, expected in np.load(fixture / "expected.npz").items():
        if verb in ("encode", "reconstruct"):
            answer = as_numbers(getattr(run, verb)(input_of(fixture)), run.schema)
            np.testing.assert_allclose(answer[: len(expected)], expected, rtol=1e-4, atol=1e-4)


@each_of(FORMAT_2)
def test_format_2_gives_the_same_scores(fixture):
    run, expected = tp.load(fixture / "run", unfinished=True), np.load(fixture / "expected.npz")
    rows = np.load(input_of(fixture))["arr_0"] if input_of(fixture).suffix == ".npz" else pd.read_csv(input_of(fixture))
    np.testing.assert_allclose(run.log_prob(rows[:12], 4000), expected["log_prob"], atol=0.1)
    if "anomaly_score" in expected:
        np.testing.assert_allclose(run.anomaly_score(rows[:12]), expected["anomaly_score"], atol=0.01)


@every_fixture
def test_it_gives_the_same_answers_also_when_saved_again(fixture):
    run = tp.load(fixture / "run", unfinished=True)
    assert_answers_as_saved(run, fixture)
    run.save("copy")
    assert_same_run(tp.load("copy"), run)


@every_fixture
def test_it_resumes(fixture):
    saved = tp.load(shutil.copytree(fixture / "run", "run"))
    done = len(saved.history)
    resumed = tp.train(input_of(fixture), out="run", resume=True, epochs=done + 1)
    assert resumed.history[:done].equals(saved.history)
    assert resumed.history.validation_loss[done] < 1.05 * saved.history.validation_loss[done - 1]
    assert_same_run(tp.load("run"), resumed)


def test_an_upgrade_that_is_cut_off_leaves_a_folder_that_opens(monkeypatch):
    fixture = FORMAT_1 / "wide-sparse"
    monkeypatch.setattr(RunFolder, "write_record", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tp.train(input_of(fixture), out=shutil.copytree(fixture / "run", "run"), resume=True)
    assert_answers_as_saved(tp.load("run"), fixture)


@every_fixture
def test_a_new_option_and_a_renamed_class_change_nothing(fixture, monkeypatch):
    @dataclass(frozen=True)
    class Wider(record.Config):
        novelty: int = 7

    tp.load(fixture / "run", unfinished=True).save("today")
    monkeypatch.setattr(record, "Config", Wider)
    for renamed in tp.MVTDiag, tp.NormalLikelihood:
        monkeypatch.setattr(renamed, "__module__", "pyro_tprior.elsewhere")
    for path in fixture / "run", "today":
        assert_answers_as_saved(run := tp.load(path, unfinished=True), fixture)
        assert run.config.novelty == 7


def test_format_1_loads_in_a_new_process_and_gives_the_same_outputs():
    first = FORMAT_1 / "first"
    python("-m", "pyro_tprior", "reconstruct", first / "run", first / "input.csv", "-o", "rebuilt.npy")
    expected, run = np.load(first / "expected.npz"), tp.load(first / "run")
    np.testing.assert_allclose(np.load("rebuilt.npy"), expected["reconstruct"], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(run.log_prob(first / "input.csv", 20_000)[:8], expected["log_prob"], atol=0.1)


@each_of(FORMAT_1)
def test_it_scores_without_p_values_until_it_is_resumed(fixture):
    with pytest.warns(UserWarning, match="p_value is empty.*format 1"):
        tp.load(fixture / "run", unfinished=True).score(input_of(fixture), 4, out="scores.npy")
    assert np.isfinite(np.load("scores.npy")[:, 1]).all() and np.isnan(np.load("scores.npy")[:, 2]).all()
    resumed = tp.train(input_of(fixture), out=shutil.copytree(fixture / "run", "run"), resume=True)
    resumed.score(input_of(fixture), 4, out="scores.npy")
    assert (np.load("scores.npy")[:, 2] > 0).all()


def edit_config(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("weights.safetensors", lambda content: content[:-9], "truncated"),
        ("weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        ("weights.safetensors", lambda content: b"\x80\x04cos\nsystem\n(S'touch owned'\ntR.", "damaged"),
        ("config.json", lambda content: content[:100], "truncated"),
        ("config.json", lambda content: b"[]", "edited"),
        ("config.json", edit_config(prior_scale=2.0), "edited"),
        ("config.json", edit_config(latent_dim="many"), "edited"),
        ("config.json", edit_config(parts={"encoder": {"class": "os.system", "instance": False}}), "edited"),
        ("config.json", edit_config(format_version=4), "newer"),
    ],
)
@pytest.mark.parametrize("version", [1, 3])
def test_a_damaged_folder_gets_a_clear_message(version, name, damage, message, cli_error):
    if version == 1:
        shutil.copytree(FORMAT_1 / "first" / "run", "run")
    else:
        tp.load(FORMAT_1 / "first" / "run").save("run")
    path = Path("run", name)
    path.write_bytes(damage(path.read_bytes()))
    assert message in cli_error("sample", "run", "-o", "out.csv")
    assert os.listdir() == ["run"]
