"""The time and memory of everyday commands, from start to finish, and of the verbs on Omniglot's test images."""

import json
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from commands import run_command
from drop_in import seconds
from reporting import print_row, print_title
from workloads import PRIORS

import pyro_tprior as tp
from pyro_tprior.data.omniglot import load_omniglot

PAPER_MODEL = "omniglot --network linear --no-bias --latent-dim 25 --batch-size 32 --epochs 3 --compile on"


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", help="Holds omniglot/.")
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice(["small", "linear", "conv"]),
    default=["small", "linear", "conv"],
)
def main(data_dir, parts):
    folder = Path(tempfile.mkdtemp(prefix="pyro_tprior_everyday_"))
    rng = np.random.default_rng(0)
    table = rng.standard_t(4, (5000, 5)) @ rng.normal(size=(5, 20)) + rng.standard_t(4, (5000, 20))
    pd.DataFrame(table).add_prefix("c").to_csv(folder / "5000x20.csv", index=False)
    commands = {
        "small": {"ovals": ["--prior", "batch-st"], "5,000 x 20 table": [folder / "5000x20.csv"]},
        "linear": {f"paper's model, {prior}": [*PAPER_MODEL.split(), "--prior", prior] for prior in PRIORS},
        "conv": {"omniglot": ["omniglot"]},
    }
    print_title(
        f"train (runs are kept in {folder})",
        "run",
        "seconds",
        "peak MB",
        "SSIM",
        "a blank page",
        "evaluate s",
        "encode s",
        "reconstruct s",
    )
    for name, arguments in (item for part in parts for item in commands[part].items()):
        out = folder / name
        elapsed, memory = run_command(
            "train", *arguments, "--quiet", "--out", out, *(["--data-dir", data_dir] if data_dir else [])
        )
        metrics, extra = json.loads((out / "metrics.json").read_text()), [""] * 5
        if "ssim" in metrics:
            run = tp.load(out)
            test = load_omniglot(data_dir).test
            extra = [
                metrics["ssim"],
                metrics["ssim_blank"],
                *(seconds(verb, test) for verb in (run.evaluate, run.encode, run.reconstruct)),
            ]
        print_row(name, elapsed, max(memory), *extra)


if __name__ == "__main__":
    main()
