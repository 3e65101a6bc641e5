"""`CompiledSVI` against `SVI` on a dozen tutorial programs, and the exact KL against a sampled one on a large site."""

import math
import statistics
import time

import click
import pyro
import pyro.distributions as dist
import torch
from programs import PROGRAMS
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from reporting import print_row, print_title

import pyro_tprior as tp

WIDTH, PARITY_STEPS, STEPS_A_TURN, ELEMENTS = 400, 100, 50, 100_000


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


def largest_difference(make):
    torch.set_default_dtype(torch.float64)
    plain, fast = (Training(make, engine).run(PARITY_STEPS).store["params"] for engine in (SVI, tp.CompiledSVI))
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
        plain, fast = both = Training(make, SVI), Training(make, tp.CompiledSVI)
        for _ in range(steps // STEPS_A_TURN):
            for training in both:  # In turn, so that a drift in the machine's speed hits both.
                training.run(STEPS_A_TURN)
        times = [1e3 * statistics.median(each.turns) / STEPS_A_TURN for each in both]
        ratios.append((times[0] / times[1], sum(plain.turns) / sum(fast.turns)))
        print_row(make.__name__.replace("_", " "), difference, fast.svi.replayed_steps, *times, *ratios[-1])
    print_row("geometric mean", *[""] * 4, *map(statistics.geometric_mean, zip(*ratios)))


def awkward(kind):
    """The regression, changed so that no recording lasts."""

    def make(width):
        program, settings = PROGRAMS[0](width), {"weight": 1.0, "calls": []}

        def model(x, y):
            if kind == "it appends to a list":
                settings["calls"].append(len(x))
            with pyro.poutine.scale(scale=math.sqrt(settings["weight"])):
                program.model(x, y)

        def arguments(step):
            if kind == "it needs the value of a number that keeps changing":
                settings["weight"] = 1 + step / 1000
            rows = 20 + step % 50 if kind == "it has 50 batch sizes" else None
            return tuple(each[:rows] for each in program.arguments(step))

        return program._replace(model=model, arguments=arguments)

    return make


def compare_awkward(steps):
    print_title(f"The regression when it is hard to replay, over {steps:,} steps", "", "replayed", "with start-up")
    for kind in ("it appends to a list", "it needs the value of a number that keeps changing", "it has 50 batch sizes"):
        plain, fast = both = [Training(awkward(kind), engine) for engine in (SVI, tp.CompiledSVI)]
        for _ in range(steps // STEPS_A_TURN):
            for training in both:
                training.run(STEPS_A_TURN)
        print_row(kind, fast.svi.replayed_steps, sum(plain.turns) / sum(fast.turns))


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
@click.option("--steps", default=1000)
@click.option("--threads", default=1, help="Steps this small gain nothing from a second thread.")
@click.option("--device", default="cpu")
def main(steps, threads, device):
    torch.set_num_threads(threads)
    if device != "cpu":
        torch.set_default_device(device)
    Training(PROGRAMS[0], SVI).run(2)  # The first step in a process loads more of torch, under either engine.
    compare_programs(steps)
    compare_awkward(steps)
    compare_kls()


if __name__ == "__main__":
    main()
