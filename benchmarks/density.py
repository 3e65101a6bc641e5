"""Held-out log p(x) on nine numeric tables, beside a Gaussian mixture and a neural spline flow.

Tied values are spread over the gaps to their neighbours first. Otherwise the sharpest spike would win.
"""

import copy

import numpy as np
import torch
import zuko
from reporting import print_row, print_title
from sets import benchmark
from sklearn.mixture import GaussianMixture


def spread_ties(rows, rng):
    spread = rows.copy()
    for column in spread.T:
        levels, index, counts = np.unique(column, return_inverse=True, return_counts=True)
        middles = (levels[1:] + levels[:-1]) / 2
        edges = np.concatenate([[2 * levels[0] - middles[0]], middles, [2 * levels[-1] - middles[-1]]])
        column[:] = np.where(counts[index] > 1, rng.uniform(edges[index], edges[index + 1]), column)
    return spread


def prepared(train, test):
    rows = np.concatenate([train, test])
    rows = spread_ties(rows[:, np.ptp(rows, 0) > 0], np.random.default_rng(0))
    return np.split((rows - rows[: len(train)].mean(0)) / rows[: len(train)].std(0), [len(train)])


def gaussian_mixture(train, test):
    """The number of components and the ridge are chosen on a tenth of the training rows."""
    validation, fitting = np.split(train, [len(train) // 10])
    grid = [(count, ridge) for count in (1, 2, 4, 8, 16, 32) for ridge in (1e-6, 1e-4, 1e-2)]
    mixtures = [GaussianMixture(count, reg_covar=ridge, random_state=0).fit(fitting) for count, ridge in grid]
    return max(mixtures, key=lambda mixture: mixture.score(validation)).fit(train).score(test)


def spline_flow(train, test, steps=3000):
    """As many steps as our default takes, keeping the weights that do best on a tenth of the training rows."""
    torch.manual_seed(0)
    validation, fitting = torch.from_numpy(train).float().tensor_split([len(train) // 10])
    flow, best = zuko.flows.NSF(train.shape[1], transforms=3, hidden_features=(128, 128)), (-np.inf, 0, None)
    optimiser = torch.optim.Adam(flow.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        (-flow().log_prob(fitting[torch.randint(len(fitting), (128,))]).mean()).backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 10)
        optimiser.step()
        schedule.step()
        if step % 25 == 0:
            with torch.no_grad():
                score = flow().log_prob(validation).mean().item()
            best = (score, step, copy.deepcopy(flow)) if score > best[0] else best
            if step - best[1] >= steps // 3:
                break
    with torch.no_grad():
        return best[2]().log_prob(torch.from_numpy(test).float()).mean().item()


@benchmark(__doc__)
def main(bench):
    print_title("Held-out log p(x) a row", "set", "Gaussian mixture", "zuko NSF", *bench.priors)
    wins = np.zeros(len(bench.priors), int)
    for name, *parts in bench.numeric_sets():
        train, test = prepared(*parts)
        peers = [
            bench.once(f"density-{name}-{peer.__name__}", lambda peer=peer, a=train, b=test: peer(a, b))
            for peer in (gaussian_mixture, spline_flow)
        ]

        def ours(prior, name=name, train=train, test=test):
            return bench.trained(f"density-{name}", train, prior=prior).log_prob(test).mean()

        own = np.array([bench.once(f"density-{name}-{prior}", lambda p=prior: ours(p)) for prior in bench.priors])
        wins += own > max(peers)
        print_row(name, *(f"{value:.2f}" for value in (*peers, *own)))
    print_row("ahead of both peers", "", "", *wins)


if __name__ == "__main__":
    main()
