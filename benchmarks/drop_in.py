"""`CompiledSVI` against `SVI` on tutorial programs and awkward ones, and the exact KL against a sampled one."""

import gc
import statistics
import time
import warnings

import click
import pyro
import pyro.distributions as dist
import torch
from awkward_programs import AWKWARD
from programs import PROGRAMS
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from reporting import print_row, print_title

import pyro_tprior as tp

WIDTH, PARITY_STEPS, STEPS_A_TURN, ELEMENTS = 400, 100, 25, 100_000
AWKWARD_STEPS = (50, 300)
PARTS = ("programs", "awkward", "kl")


class Training:
    """One program under one engine, with a param store and a random stream of its own."""

    def __init__(self, make, engine, width=WIDTH):
        with pyro.get_param_store().scope() as self.store:
            pyro.set_rng_seed(0)
            self.program = make(width)
        self.svi, self.noise = engine(*self.program[:4]), torch.get_rng_state()
        self.steps, self.turns = 0, []

    def run(self, steps):
        torch.set_rng_state(self.noise)
        with pyro.get_param_store().scope(self.store):
            start = time.perf_counter()
            for step in range(self.steps, self.steps + steps):
                self.svi.step(*self.program.arguments(step))
            self.turns.append(time.perf_counter() - start)
        self.steps, self.noise = self.steps + steps, torch.get_rng_state()
        return self


def side_by_side(make, steps):
    """Plain and compiled training, in turn, so that a drift in the machine's speed hits both."""
    gc.collect()  # The last program's garbage.
    both = Training(make, SVI), Training(make, tp.CompiledSVI)
    for _ in range(steps // STEPS_A_TURN):
        for training in both:
            training.run(STEPS_A_TURN)
    return both


def speed_up(plain, fast, steps=None):
    """With start-up, over the first `steps` or all."""
    turns = steps and steps // STEPS_A_TURN
    return sum(plain.turns[:turns]) / sum(fast.turns[:turns])


def largest_difference(make):
    torch.set_default_dtype(torch.float64)
    plain, fast = (training.store["params"] for training in side_by_side(make, PARITY_STEPS))
    torch.set_default_dtype(torch.float32)
    return max((plain[name] - fast[name]).abs().max().item() for name in plain)


def compare_programs(steps):
    print_title(
        f"The difference is after {PARITY_STEPS} steps in float64; the rest is over {steps:,} steps in float32",
        *("program", "largest difference", "replayed", "SVI, ms", "CompiledSVI, ms", "speed-up", "with start-up"),
    )
    ratios = []
    for make in PROGRAMS:
        difference = largest_difference(make)
        plain, fast = both = side_by_side(make, steps)
        times = [1e3 * statistics.median(each.turns) / STEPS_A_TURN for each in both]
        ratios.append((times[0] / times[1], speed_up(plain, fast)))
        print_row(make.__name__.replace("_", " "), difference, fast.svi.replayed_steps, *times, *ratios[-1])
    print_row("geometric mean", *[""] * 4, *map(statistics.geometric_mean, zip(*ratios)))


def compare_awkward():
    columns = (f"over {steps} steps" for steps in AWKWARD_STEPS)
    print_title(
        "Programs that are hard to replay: the speed against SVI, with start-up", "program", "replayed", *columns
    )
    for make in AWKWARD:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "CompiledSVI runs steps as plain SVI")
            plain, fast = side_by_side(make, AWKWARD_STEPS[-1])
        ratios = (speed_up(plain, fast, steps) for steps in AWKWARD_STEPS)
        print_row(make.__name__.replace("_", " "), fast.svi.replayed_steps, *ratios)


def large_site(posterior, elbo):
    x = torch.randn(ELEMENTS)

    def model():
        with pyro.plate("rows", ELEMENTS):
            pyro.sample("x", dist.Normal(pyro.sample("z", dist.StudentT(4.0, 0.0, 1.0)), 1.0), obs=x)

    def guide():
        loc, scale = pyro.param("loc", lambda: x / 2), positive("scale", ELEMENTS)
        with pyro.plate("rows", ELEMENTS):
            pyro.sample("z", posterior(loc, scale))

    return SVI(model, guide, pyro.optim.Adam({}), elbo)


def positive(name, *shape):
    return pyro.param(name, lambda: torch.ones(shape), constraint=dist.constraints.positive)


def compare_kls():
    posteriors = {
        "a t with a fixed df": lambda *rest: dist.StudentT(4.0, *rest),
        "a t with one learned df": lambda *rest: dist.StudentT(3 + positive("df"), *rest),
        "a t with a learned df an element": lambda *rest: dist.StudentT(3 + positive("df", ELEMENTS), *rest),
        "a normal": dist.Normal,
    }
    columns = "guide", "dtype", "sampled KL, ms", "exact KL, ms", "exact over sampled"
    print_title(f"A plain SVI step with a StudentT site of {ELEMENTS:,} elements", *columns)
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        for name, posterior in posteriors.items():
            pyro.clear_param_store()
            svis = [large_site(posterior, elbo()) for elbo in (Trace_ELBO, TraceMeanField_ELBO)]
            turns = [[milliseconds(svi.step) for svi in svis] for _ in range(9)]
            sampled, exact = map(statistics.median, zip(*turns))
            print_row(name, str(dtype).removeprefix("torch."), sampled, exact, exact / sampled)


def milliseconds(function):
    start = time.perf_counter()
    function()
    return 1e3 * (time.perf_counter() - start)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--steps", default=1000, help="For the tutorial programs.")
@click.option("--threads", default=1, help="Steps this small gain nothing from a second thread.")
@click.option("--device", default="cpu")
def main(parts, steps, threads, device):
    torch.set_num_threads(threads)
    if device != "cpu":
        torch.set_default_device(device)
    Training(PROGRAMS[0], SVI).run(2)  # The first step in a process loads more of torch, under either engine.
    for part in parts or PARTS:
        {"programs": lambda: compare_programs(steps), "awkward": compare_awkward, "kl": compare_kls}[part]()


if __name__ == "__main__":
    main()
