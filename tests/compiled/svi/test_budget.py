"""How many recordings are made, when, and in how much memory."""

import math
import weakref

import pyro
import pytest
import torch
from compiled.parity import both_ways, program, rows

from pyro_tprior.compiled.svi import drop_in
from pyro_tprior.compiled.trace import simplify


@pytest.fixture
def recorded(monkeypatch):
    """The steps on which a recording was started."""
    steps, record = [], drop_in.Program
    monkeypatch.setattr(drop_in, "Program", lambda svi, *rest: steps.append(svi._budget.now) or record(svi, *rest))
    return steps


def test_a_path_that_never_comes_again_is_recorded_once(recorded):
    outcome = both_ways(lambda: program(lambda x: sum(1.0 if torch.rand(()) < 0.5 else -1.0 for _ in range(12))), 100)
    assert recorded == [1] and len(outcome.reasons) == 1


def test_a_length_that_comes_again_by_chance_earns_no_second_recording(recorded):
    lengths = torch.tensor([1, 2, 3, 4, 5, 6, 7, 2, *range(8, 20)])

    def shift(x, length):
        return sum([pyro.param("slope")] * int(length)) / 20

    outcome = both_ways(lambda: program(shift, step=lambda svi, i: svi.step(rows(), lengths[i])), steps=20)
    assert recorded == [1] and outcome.replayed == 2


def test_a_global_whose_value_python_needs_is_recorded_once(recorded):
    def build():
        settings = {}
        return program(lambda x: math.sin(settings["t"]), step=lambda svi, i: settings.update(t=i) or svi.step(rows()))

    both_ways(build, steps=40)
    assert recorded == [1]


def test_a_program_that_settles_after_its_first_recording_gets_another(recorded):
    def build():
        return program(lambda x, i: 1.0 if i < 2 else 0.0, step=lambda svi, i: svi.step(rows(), i))

    outcome = both_ways(build, steps=30)
    assert recorded == [1, 10] and outcome.replayed == 21 and not outcome.reasons


def test_a_number_that_starts_to_vary_is_followed_beside_a_global_that_does(recorded):
    def build():
        settings = {}

        def step(svi, index):
            settings["t"] = index / 9
            return svi.step(rows(), index, max(1, index))

        return program(lambda x, early, late: (settings["t"] + early - late) / 9, step=step)

    assert both_ways(build).replayed == 23 and recorded == [1, 2]


def test_a_program_that_settles_in_its_third_phase_gets_a_third_recording(recorded):
    def build():
        return program(lambda x, i: 1.0 * (i > 2) + (i > 4), step=lambda svi, i: svi.step(rows(), i))

    assert both_ways(build, steps=30).replayed >= 20 and len(recorded) == 3


def test_large_state_that_is_replaced_by_its_equal_is_not_searched_at_every_step(monkeypatch):
    taken, snapshot = [], drop_in.Snapshot
    monkeypatch.setattr(drop_in, "Snapshot", lambda *args: taken.append(None) or snapshot(*args))

    def build():
        held = {}

        def step(svi, index):
            held["levels"] = [0.5] * 5000
            return svi.step(rows())

        return program(lambda x: held["levels"][0], step=step)

    assert "keeps being replaced" in both_ways(build, steps=60).reasons[0] and len(taken) < 10


def test_recordings_that_each_serve_briefly_stop_being_made(recorded):
    both_ways(lambda: program(lambda x, t: math.sin(t), step=lambda svi, i: svi.step(rows(), i // 3)), steps=100)
    assert len(recorded) == 2


def test_a_rare_shape_leaves_the_budget_to_a_common_one(recorded):
    def step(svi, index):
        return svi.step(rows(2 + index % 10 if index < 30 else 20))

    assert both_ways(lambda: program(step=step), steps=40).replayed == 9 and recorded == [31]


def test_a_large_step_is_recorded_only_once_the_run_has_lasted(recorded):
    def shift(x):
        return sum([pyro.param("slope")] * 1200) / 1200

    assert not both_ways(lambda: program(shift), steps=20).reasons and len(recorded) == 1 and 10 < recorded[0] < 20


def test_a_step_of_too_many_operators_is_never_recorded(recorded, monkeypatch):
    monkeypatch.setattr(drop_in, "_MAX_OPERATORS", 20)
    assert "too much memory" in both_ways(program, steps=12).reasons[0] and not recorded


def test_recording_keeps_no_tensor_that_the_plain_step_frees():
    def shift(x):
        scratch = (x * 2).add_(1)
        memory, total = weakref.ref(scratch.untyped_storage()), scratch.sum()
        del scratch
        return total if memory() is None else None  # None fails the step.

    assert both_ways(lambda: program(shift), steps=4).replayed == 3


def test_constants_are_computed_ahead_only_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(simplify, "_MAX_FOLDED_IN_ALL", 2500)
    graphs, simplified = [], simplify.simplified
    monkeypatch.setattr(
        "pyro_tprior.compiled.backends.replay.simplified",
        lambda *a, **k: graphs.append(simplified(*a, **k)) or graphs[0],
    )
    both_ways(lambda: program(lambda x: sum((torch.full((1000,), i) * x[0]).mean() for i in range(9)) / 99), steps=3)
    held = {source for node in graphs[0].nodes for source in node.inputs() if source.constant}
    assert 2000 <= sum(node.elements for node in held) <= 2500
