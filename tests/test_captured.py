"""The check of a captured step, on the CPU, with plain functions in the CUDA graph's place."""

import pytest
from conftest import assert_same_run

import pyro_tprior as tp

OPTIONS = {"compile": "on", "epochs": 3, "batch_size": 8, "hidden": 8}


@pytest.fixture
def graphs(unfused, monkeypatch):
    def use(make_graph):
        built = []

        def build(function, arguments):
            function(arguments)
            built.append(len(arguments[0]))
            return make_graph(function, arguments)

        monkeypatch.setattr("pyro_tprior.training.batches.Rows.on_gpu", True)
        monkeypatch.setattr("pyro_tprior.training.captured.CudaGraph", build)
        return built

    return use


@pytest.mark.filterwarnings("error:.*could not be")
def test_capturing_and_checking_leave_no_trace(rows, graphs):
    expected = tp.train(rows, **OPTIONS)
    built = graphs(lambda function, arguments: function)
    assert_same_run(tp.train(rows, **OPTIONS), expected)
    assert built == [8, 135 % 8]


@pytest.mark.parametrize(
    "wrong",
    [lambda function, arguments: lambda new: function(arguments), lambda function, arguments: lambda new: None],
    ids=["ignores its rows", "does nothing"],
)
def test_a_wrong_graph_is_dropped_with_a_note(wrong, rows, graphs):
    expected = tp.train(rows, **OPTIONS)
    graphs(wrong)
    with pytest.warns(UserWarning, match="could not be captured.*did not change the weights"):
        assert_same_run(tp.train(rows, **OPTIONS), expected)
