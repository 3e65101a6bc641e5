"""The choice of a GPU, with torch's answers about it made up."""

import sys

import pytest
import torch

import pyro_tprior as tp
from pyro_tprior.training.devices import choose_device, threads


def no_kernel(*args, **kwargs):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand more")


@pytest.mark.parametrize("ranks, cause", [(2, r"1 GPU\(s\) for 2 ranks$"), (1, "no kernel image.*device$")])
def test_auto_leaves_a_gpu_that_cannot_serve_and_cuda_says_why(ranks, cause, monkeypatch):
    for name, answer in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert choose_device("auto").type == "cpu"
    with pytest.raises(ValueError, match=cause):
        choose_device("cuda")


@pytest.mark.skipif(sys.platform != "linux" or not torch.backends.mkl.is_available(), reason="needs MKL's setter")
def test_the_limit_on_threads_holds_for_mkl_too_and_is_lifted():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with threads(1):
            assert "mkl_get_max_threads() : 1" in torch.__config__.parallel_info()
        assert "mkl_get_max_threads() : 2" in torch.__config__.parallel_info()
    finally:
        torch.set_num_threads(before)


def test_the_first_weights_do_not_depend_on_torchs_default_device(rows):
    run = tp.train(rows, epochs=1, out="run")
    with torch.device("meta"):
        built = tp.training.building.build(run.config, run.schema, {})
    torch.testing.assert_close(built.state_dict(), tp.training.building.build(run.config, run.schema, {}).state_dict())
