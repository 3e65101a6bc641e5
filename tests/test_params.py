import copy

import pyro
import pytest
import torch
from conftest import assert_same_run
from pyro import poutine
from torch import nn

import pyro_tprior as tp


def sample_from(*latents):
    for index, latent in enumerate(latents):
        pyro.sample(f"site{index}", latent.prior())


def test_df_is_one_pyro_param_that_can_be_substituted():
    latent = tp.BatchStudentT("z", 2)
    trace = poutine.trace(poutine.substitute(sample_from, {"z.df": torch.tensor([3.0, 4.0])})).get_trace(latent)
    assert trace.nodes["site0"]["fn"].base_dist.df.tolist() == [3, 4]
    assert pyro.param("z.df").unconstrained() is next(latent.parameters())


def test_models_trained_in_turn_end_as_each_does_alone(rows):
    def first():
        return tp.train(rows, epochs=2, latent_dim=3)

    def second():
        return tp.train(rows[:, :2], prior="mvt-diag", epochs=2, compile="off", seed=1)

    mine = pyro.param("mine", torch.ones(2))
    together = first(), second()
    assert pyro.param("mine") is mine
    assert torch.equal(pyro.param("z.df"), together[1].vae.latent.df)
    for run, alone in zip(together, (first, second)):
        pyro.clear_param_store()
        assert_same_run(run, alone())


def test_interleaved_models_and_deep_copies_keep_their_own_weights():
    latent = tp.BatchStudentT("z", 2)
    vae = tp.VAE(latent, nn.Linear(3, 4), nn.Linear(2, 3), tp.NormalLikelihood(3))
    vae.publish()
    twin, x = copy.deepcopy(vae), torch.randn(4, 3)
    svis = [tp.CompiledSVI(v.model, v.guide, pyro.optim.Adam({}), pyro.infer.Trace_ELBO()) for v in (vae, twin)]
    for step in range(4):
        for svi in svis:
            torch.manual_seed(step)
            svi.step(x)
    torch.testing.assert_close(vae.state_dict(), twin.state_dict())
    assert not torch.equal(latent.df, tp.BatchStudentT("z", 2).df)


def test_the_users_own_entry_is_never_replaced(rows):
    pyro.param("z.df", torch.tensor(1.0))
    with pytest.raises(ValueError, match=r"pyro.param\('z.df'\)"):
        tp.train(rows, epochs=1)
    assert pyro.param("z.df") == 1


def test_two_tensors_under_one_name_in_one_trace_raise():
    with pytest.raises(ValueError, match="two different tensors"):
        poutine.trace(sample_from).get_trace(tp.MVTDiag("z", 2), tp.MVTDiag("z", 2))


def test_load_points_the_store_at_the_loaded_df(rows):
    run = tp.train(rows, epochs=1)
    run.save("a")
    tp.train(rows, epochs=1, latent_dim=1)
    tp.load("a")
    assert torch.equal(pyro.param("z.df"), run.vae.latent.df)


def small_vae(**options):
    return tp.VAE(tp.BatchStudentT("z", 2, **options), nn.Linear(3, 4), nn.Linear(2, 3), tp.NormalLikelihood(3))


def step_seeded(svi, *seeds):
    for seed in seeds:
        torch.manual_seed(seed)
        svi.step(torch.randn(4, 3))


@pytest.mark.parametrize("engine", [pyro.infer.SVI, tp.CompiledSVI])
@pytest.mark.parametrize("restart", [False, True])
def test_a_checkpoint_of_the_store_brings_back_df_and_the_weights(engine, restart):
    def start():
        vae = small_vae()
        return vae, engine(vae.model, vae.guide, pyro.optim.SGD({"lr": 0.01}), pyro.infer.Trace_ELBO())

    vae, svi = start()
    step_seeded(svi, 0, 1, 2)
    pyro.get_param_store().save("store.pt")
    step_seeded(svi, 3, 4, 5)
    expected = copy.deepcopy(vae.state_dict())
    if restart:
        pyro.clear_param_store()
        vae, svi = start()
    pyro.get_param_store().load("store.pt")
    step_seeded(svi, 3, 4, 5)
    torch.testing.assert_close(vae.state_dict(), expected)


def test_a_loaded_df_shows_at_once_and_must_fit():
    saved = tp.MVTDiag("z", 2, df_min=3)
    poutine.trace(sample_from).get_trace(saved)
    state = copy.deepcopy(pyro.get_param_store().get_state())
    pyro.get_param_store().set_state(state)
    with pytest.raises(ValueError, match="shape or bounds"):
        tp.MVTDiag("z", 2, df_min=20).prior()
    assert tp.MVTDiag("z", 2, df_min=1).df.item() == pytest.approx(9)


def test_training_and_loading_a_run_ignore_a_checkpoint_in_the_store(rows):
    expected = tp.train(rows, epochs=1, out="run")
    tp.train(rows, epochs=1, seed=1)
    pyro.get_param_store().save("store.pt")
    for make in (lambda: tp.load("run"), lambda: tp.train(rows, epochs=1)):
        pyro.get_param_store().load("store.pt")
        assert_same_run(make(), expected)
