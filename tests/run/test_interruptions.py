"""Checkpoints, resuming, signals, divergence and damaged folders."""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from click.testing import CliRunner
from conftest import assert_same_run, python

import pyro_tprior as tp
from pyro_tprior.cli import main
from pyro_tprior.distributions.noise import ONE_AT_A_TIME
from pyro_tprior.run.folder import RunFolder
from pyro_tprior.training import checkpoint_timer, loop

OPTIONS = {"batch_size": 4, "hidden": 8}  # 34 steps an epoch, so three blocks.


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("pyro_tprior.run.report.draw_report", lambda *args: None)


def at_block(monkeypatch, number, action):
    """Run `action(trainer)` before that block of steps."""
    original, calls = loop.Trainer._block, iter(range(1, 10**6))

    def block(trainer, *args):
        if next(calls) == number:
            action(trainer)
        return original(trainer, *args)

    monkeypatch.setattr(loop.Trainer, "_block", block)


@pytest.mark.parametrize("options", [OPTIONS, {"batch_size": 14}, {}], ids=str)
def test_added_epochs_continue_the_same_run(options, rows):
    tp.train(rows, out="run", epochs=2, **options)
    assert_same_run(tp.train(rows, out="run", resume=True, epochs=4), tp.train(rows, epochs=4, **options))
    assert len(tp.load("run").history) == 4


def test_a_run_that_stopped_early_goes_on_only_when_given_more_epochs(rows):
    stopped = len(tp.train(rows, out="run", epochs=50, patience=1, warmup=0, lr=0.05).history)
    assert len(tp.train(rows, out="run", resume=True).history) == stopped < 50
    assert len(tp.train(rows, out="run", resume=True, epochs=60).history) > stopped


@pytest.mark.parametrize("number, exception", [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_inside_an_epoch(rows, monkeypatch, number, exception):
    whole, handler = tp.train(rows, epochs=3, df="amortized", **OPTIONS), signal.getsignal(number)
    at_block(monkeypatch, 5, lambda trainer: os.kill(os.getpid(), number))
    with pytest.raises(exception):
        tp.train(rows, out="run", epochs=3, df="amortized", **OPTIONS)
    assert signal.getsignal(number) is handler and len(tp.load("run").history) == 1
    assert_same_run(tp.train(rows, out="run", resume=True), whole)


KILLER = """
import os, random, signal, threading, numpy as np, pyro_tprior as tp, pyro_tprior.run.report
from pyro_tprior.training import loop, checkpoint_timer
checkpoint_timer._MIN_SECONDS = checkpoint_timer._SPACING = 0
rows, options = np.load("rows.npy"), {"batch_size": 4, "hidden": 8, "epochs": 25}
tp.train(rows, **options).save("whole")
os.mkdir("run")
random.seed(0)
for attempt in range(20):
    delay, saves = random.uniform(0, 0.08), random.randrange(1, 9)
    if os.fork() == 0:
        die, calls, fsync = lambda: os.kill(os.getpid(), signal.SIGKILL), iter(range(1, 10**6)), os.fsync
        # Odd attempts die in the middle of a save, and even ones a random time after one.
        def fatal(file):
            if next(calls) == saves and attempt % 2:
                os.ftruncate(file, 50), die()
            elif attempt % 2 == 0:
                threading.Timer(delay + 0.02, die).start()
            fsync(file)
        os.fsync = fatal
        tp.train(rows, out="run", resume=True, **options)
        os._exit(0)
    assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL
print(len(tp.load("run").history))
"""


def test_twenty_kills_change_nothing(rows):
    np.save("rows.npy", rows)
    assert 0 < int(python("-c", KILLER).stdout) < 25
    assert_same_run(tp.train(rows, out="run", resume=True), tp.load("whole"))


def test_a_full_disk_leaves_the_checkpoint_whole(rows, monkeypatch):
    tp.train(rows, out="run", epochs=1, **OPTIONS)
    before = Path("run/checkpoint.safetensors").read_bytes()

    def full(file):
        os.ftruncate(file, 10)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"checkpoint.*No space left"):
        at_block(patch, 1, lambda trainer: patch.setattr(os, "fsync", full))
        tp.train(rows, out="run", resume=True, epochs=2)
    assert Path("run/checkpoint.safetensors").read_bytes() == before and not list(Path("run").glob("*.partial"))
    assert len(tp.train(rows, out="run", resume=True).history) == 2


def test_resuming_refuses_what_has_changed(rows, cli, cli_error):
    np.save("rows.npy", rows)
    cli("train", "rows.npy", "--epochs", 2, "--out", "run")
    resume = ["train", "--out", "run", "--resume"]
    line = cli_error(*resume, "--lr", 0.5, "--prior", "mvt-full", "--seed", 0)
    assert "--lr 0.5" in line and "--prior mvt-full" in line and "--seed" not in line
    assert "has reached epoch 2" in cli_error(*resume, "--epochs", 1)
    with RunFolder("run").locked():
        assert "another process" in cli_error(*resume)
    rows[77, 2] += 1e-9
    np.save("rows.npy", rows)
    assert "changed data" in cli_error(*resume)
    assert "has changed since training" in cli_error("evaluate", "run")


@pytest.mark.parametrize("compile", ["auto", "off"])
def test_divergence_names_the_epoch_and_keeps_good_weights(prior, compile, rows, monkeypatch):
    options = {
        "prior": prior,
        "compile": compile,
        "validation": 0,
        "batch_size": 15,
        "hidden": 8,
        "warmup": 0,
        "decay": 0,
    }
    good = tp.train(rows, epochs=2, **options)
    at_block(monkeypatch, 3, lambda trainer: next(trainer.vae.encoder.parameters()).data.fill_(np.nan))
    monkeypatch.setattr(checkpoint_timer, "_MIN_SECONDS", 0)
    with pytest.raises(tp.DivergenceError, match=r"in epoch 3.*--lr") as error:
        tp.train(rows, out="run", epochs=5, **options)
    for run in (error.value.run, tp.load("run")):
        torch.testing.assert_close(run.vae.state_dict(), good.vae.state_dict(), rtol=1e-3, atol=1e-4)


def test_divergence_on_the_command_line(cli_error):
    assert "in epoch 1" in cli_error("train", "--lr", 1e20, "--quiet", "--out", "run")
    assert all(weight.isfinite().all() for weight in tp.load("run").vae.parameters())


@pytest.mark.parametrize("options", [{"likelihood": "student-t", "lr": 100}, {"lr": 1, "prior": "mvn-diag"}])
def test_a_finite_blow_up_is_an_error(options, rows):
    with pytest.raises(tp.DivergenceError, match=r"blew up.*lower --lr"):
        tp.train(rows, epochs=3, out="run", **options)
    assert not Path("run/metrics.json").exists()
    with pytest.raises(ValueError, match="blew up"):
        tp.load("run").sample(1)


def test_training_outlives_the_reader_of_its_progress():
    command = [sys.executable, "-m", "pyro_tprior", "train", "--epochs", "3", "--out", "run"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
    process.stderr.close()
    assert process.wait(100) == 0 and len(tp.load("run").history) == 3


def test_sigterm_leaves_no_workers():
    command = [sys.executable, "-m", "pyro_tprior", "compare", "--workers", "2", "--epochs", "100000", "--out", "out"]
    process = psutil.Popen([*command, "--patience", "0"], stderr=subprocess.DEVNULL)
    while len(children := process.children()) < 3 and process.poll() is None:  # Two workers and a resource tracker.
        time.sleep(0.1)
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM
    psutil.wait_procs(children, 10)
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]


def test_sigterm_leaves_no_temporary_file(rows, monkeypatch):
    tp.train(rows, epochs=1, out="run")
    save = np.save
    monkeypatch.setattr(np, "save", lambda *args: (save(*args), signal.raise_signal(signal.SIGTERM)))
    assert CliRunner().invoke(main, ["sample", "run", "-o", "new.npy"]).exit_code == 128 + signal.SIGTERM
    assert os.listdir() == ["run"]


def test_a_project_can_move_and_names_none_of_its_directories(rows):
    Path("here").mkdir()
    np.save("here/rows.npy", rows)
    run = tp.train(Path("here/rows.npy").resolve(), epochs=1, out="here/run")
    assert '"source": "../rows.npy"' in Path("here/run/config.json").read_text()
    Path("here").rename("there")
    assert tp.load("there/run").evaluate() == run.metrics


def test_runs_serve_many_threads_with_the_answers_that_they_give_alone(rows):
    rows[::3, 0] = np.nan
    runs = [tp.train(rows, epochs=2, seed=seed) for seed in range(2)]
    calls = [partial(getattr(run, verb), rows[:9]) for run in runs for verb in ("score", "impute", "encode")]
    calls += [partial(runs[0].sample, 5), lambda: tp.train(rows, epochs=2, **OPTIONS).encode(rows)]
    expected, state = [call() for call in calls], torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        for answer, alone in zip(pool.map(lambda call: call(), calls * 5), expected * 5):
            np.testing.assert_array_equal(answer, alone)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("compile", ["auto", "off"])
def test_a_run_answers_in_the_middle_of_anothers_training(compile, rows, monkeypatch):
    served, options = tp.train(rows, epochs=1), OPTIONS | {"epochs": 3, "compile": compile}
    alone, asked, was_answered = tp.train(rows, **options), [], []

    def ask(trainer):
        asked.append(pool.submit(served.encode, rows))
        while not ONE_AT_A_TIME.is_wanted:
            time.sleep(0.001)

    with ThreadPoolExecutor(1) as pool:
        at_block(monkeypatch, 2, ask)
        at_block(monkeypatch, 3, lambda trainer: was_answered.append(asked[0].result(30)))
        assert_same_run(tp.train(rows, **options), alone)
    np.testing.assert_array_equal(was_answered[0], served.encode(rows))


def test_training_shows_no_setting_to_other_threads(rows, monkeypatch):
    def settings():
        with ThreadPoolExecutor(1) as pool:
            read = pool.submit(lambda: (torch.get_num_threads(), torch.backends.cudnn.deterministic))
        return read.result(), torch.backends.mkldnn.matmul.fp32_precision

    torch.set_num_threads(2)
    try:
        before, seen = settings(), []
        at_block(monkeypatch, 2, lambda trainer: seen.extend([settings(), torch.get_num_threads()]))
        tp.train(rows, epochs=1, **OPTIONS)
        assert seen == [before, 1] and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_a_history_that_a_viewer_has_locked_does_not_end_training(rows, monkeypatch):
    def replace(path, target, original=Path.replace):
        if target.name == "history.csv":
            raise PermissionError(errno.EACCES, "in use")
        return original(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.warns(UserWarning, match="history.csv"):
        tp.train(rows, epochs=2, out="run")
    assert len(tp.load("run").history) == 2


def test_a_full_gpu_gets_one_line(cli_error, monkeypatch):
    def full(trainer):
        raise torch.OutOfMemoryError("CUDA out of memory")

    at_block(monkeypatch, 1, full)
    assert "--device cpu" in cli_error("train", "--quiet")


def test_an_unfinished_run_answers_only_when_told_to(rows, monkeypatch, cli, cli_error):
    np.save("rows.npy", rows)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoint_timer.CheckpointTimer, "is_due", True)
        at_block(patch, 5, lambda trainer: 1 / 0)
        tp.train("rows.npy", out="run", epochs=3, **OPTIONS)
    for command in ["sample", "run", "-o", "new.csv"], ["evaluate", "run"], ["check", "run"]:
        assert "after 1 of 3 epochs" in (line := cli_error(*command)) and "--resume" in line
        cli(*command, "--unfinished")
    with pytest.raises(ValueError, match="--resume"):
        tp.load("run").log_prob(rows)
    tp.train(out="run", resume=True)
    assert np.isfinite(tp.load("run").log_prob(rows)).all()
