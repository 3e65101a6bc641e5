"""The command line: parse, call, print."""

import atexit
import gc
import json
import os
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click
import torch

from .data.given import Excluded
from .data.io.dialect import Dialect
from .families import PAPER_PRIORS
from .run import train as training
from .run.folder import bare_name
from .run.run import Run, load
from .training import options as config
from .training.interrupts import Stderr, exiting_on_sigterm
from .verbs import predict
from .verbs.model import PARTICLES

Command = Callable[..., Any]
_COMPARISON = re.compile(r"([^=]+?)\s*([<>])(=?)\s*([^=]*\d[^=]*?)\s*")
_USER_ERRORS = (ValueError, OSError, MemoryError, FloatingPointError)


class _OneLineErrors(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        atexit.register(gc.freeze)  # Or Python would spend half a second of its exit searching torch for cycles.
        try:
            with warnings.catch_warnings(), exiting_on_sigterm():
                warnings.showwarning = lambda message, *_, **__: Stderr().write(f"Note: {message}\n")
                return super().main(*args, **{**kwargs, "standalone_mode": False})
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(2)
        except click.Abort:
            sys.exit(130)
        except click.ClickException as error:
            message, status = error.format_message(), error.exit_code
        except _USER_ERRORS as error:
            message, status = str(error), 1
        except torch.OutOfMemoryError:
            message, status = "the GPU is out of memory: lower --batch-size or --particles, or use --device cpu", 1
        click.echo(f"Error: {' '.join(message.split())}", err=True)
        sys.exit(status)


class _Grouped(click.Command):
    """A command whose help lists the options under `GROUPS`' headings, with the command's own in the first."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list] = {heading: [] for heading in config.GROUPS.values()}
        headings, heading = {}, ""
        for option in fields(config.Config):
            headings[option.name] = heading = config.GROUPS.get(option.name, heading)
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                groups[headings.get(parameter.name or "", next(iter(groups)))].append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


@click.group(name="pyro-tprior", cls=_OneLineErrors, context_settings={"max_content_width": 110})
@click.version_option(package_name="pyro-tprior")
def main() -> None:
    """Variational autoencoders with Student's t priors."""


def training_options(*omitted: str) -> Callable[[Command], Command]:
    """One option for each field of `Config`."""

    def decorate(command: Command) -> Command:
        for option in reversed([each for each in fields(config.Config) if each.name not in omitted]):
            kind, name, text = option.metadata["kind"], config.flag(option.name), config.help_text(option)
            text += " May be repeated." if (repeats := kind in (config.NAMES, config.KINDS, config.RULES)) else ""
            if kind is config.FLAG:
                command = click.option(f"{name}/--no-{name[2:]}", default=None, help=text)(command)
            else:
                command = click.option(name, option.name, metavar=kind.metavar, multiple=repeats, help=text)(command)
        return command

    return decorate


def particles_option(default: int) -> Callable[[Command], Command]:
    text = "Importance samples a row."
    return click.option("--particles", type=click.IntRange(1), default=default, show_default=True, help=text)


def opens_run(command: Command) -> Command:
    """Adds the argument RUN, and the options for loading it. The command gets the `Run`."""

    @click.argument("path", metavar="RUN", type=Path)
    @click.option("--device", metavar=config.DEVICE.metavar, default="auto", help="Where to compute.")
    @click.option("--unfinished", is_flag=True, help="Answer although the run's training was cut off, or diverged.")
    @wraps(command)
    def opening(path: Path, device: str, unfinished: bool, **options: Any) -> None:
        command(load(path, device=device, unfinished=unfinished), **options)

    return opening


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


data_dir_option = click.option("--data-dir", metavar="DIR", help="Holds omniglot/. Or set PYRO_TPRIOR_DATA.")
reading_options = training_options(*(each.name for each in fields(config.Config) if each.name not in Dialect._fields))
output_option = click.option(
    "-o",
    "--output",
    "out",
    type=Path,
    required=True,
    metavar="FILE",
    help=".csv, .tsv, .parquet, .npy, .npz, or .png for images.",
)


@main.command(cls=_Grouped)
@click.argument("data", required=False)
@training_options()
@data_dir_option
@click.option("--out", type=Path, metavar="DIR", help="A new folder for the run. Default: runs/DATA-PRIOR.")
@click.option("--resume", is_flag=True, help="Continue the run in --out. A higher --epochs extends it.")
@click.option("--quiet", is_flag=True, help="Show no progress bar.")
def train(data: str | None, out: Path | None, quiet: bool, **options: Any) -> None:
    """Train a VAE on DATA: ovals (the default), omniglot, a table, an array file or a folder of images.

    Options that are left out are chosen from the data.
    """
    run = training.train(data, out=out or training.NUMBERED, progress=not quiet, **_given(options))
    if os.environ.get("RANK", "0") == "0":
        click.echo(run.summary())


@main.command()
@opens_run
@click.argument("data", required=False)
@reading_options
@data_dir_option
def evaluate(run: Run, data: str | None, **reading: Any) -> None:
    """Print RUN's ELBO, RMSE and SSIM as JSON: on DATA, or else on its held-out rows."""
    click.echo(json.dumps(run.evaluate(data, **reading), indent=2))


@main.command()
@opens_run
@click.argument("data", required=False)
@click.option("-o", "--output", "out", type=Path, metavar="FILE", help="The picture. Default: RUN/check.png.")
@reading_options
@data_dir_option
def check(run: Run, data: str | None, out: Path | None, **reading: Any) -> None:
    """Hold RUN's samples against the rows of DATA, or else against its training data."""
    out = out or Path(run.path or "", "check.png")
    click.echo(f"{run.check(data, out=out, **reading)}\nThe picture is {out}")


def verb(name: str, text: str, *decorators: Callable[[Command], Command]) -> None:
    """Add a command that calls the `Run` method of its name, and writes the answer to a file."""

    def command(run: Run, **options: Any) -> None:
        rows = getattr(run, name)(**options)
        click.echo(f"Wrote {rows:,} rows to {options['out']}")

    for decorate in reversed((opens_run, *decorators, output_option)):
        command = decorate(command)
    main.command(name, help=text)(command)


def _parse_given(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    """Several values for one column make a set, and its comparisons make a range."""
    values: dict[str, list[str]] = {}
    ranges: dict[str, list[Any]] = {}
    for text in texts:
        if found := _COMPARISON.fullmatch(text):
            name, is_high, end = found[1], found[2] == "<", found[4] if found[3] else Excluded(found[4])
            if (ends := ranges.setdefault(name, [None, None]))[is_high] is not None:
                raise click.BadParameter(f"{name!r} has two comparisons with {found[2]}: give the tighter one")
            ends[is_high] = end
        elif "=" in text:
            values.setdefault(text.partition("=")[0].strip(), []).append(text.partition("=")[2])
        else:
            raise click.BadParameter(f"{text!r} is not COLUMN=VALUE, nor a comparison such as COLUMN<=NUMBER")
    if both := values.keys() & ranges.keys():
        raise click.BadParameter(f"{min(both)!r} has both a value and a range")
    given = {name: each if len(each) > 1 else each[0] for name, each in values.items()}
    return given | {name: tuple(ends) for name, ends in ranges.items()}


given_option = click.option(
    "--given",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=_parse_given,
    help="Or a comparison, such as 'JPM<-0.08'. Repeat it for more columns, a set of values, or a range's other end.",
)


@main.command()
@opens_run
@given_option
def probability(run: Run, given: dict[str, Any]) -> None:
    """Print the chance that a new row meets the --given condition."""
    click.echo(f"{run.probability(given):.4g}")


rows_argument = click.argument("x", metavar="DATA"), reading_options, data_dir_option
seed_option = click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives other draws.")
verb("encode", "Write the centre of each row's posterior.", *rows_argument)
verb("reconstruct", "Write each row as the model rebuilds it.", *rows_argument)
verb("score", "Write each row's log_prob, anomaly_score and p_value.", *rows_argument, particles_option(PARTICLES))
verb("explain", "Write each cell's surprise, given its row.", *rows_argument, particles_option(PARTICLES // 2))
verb(
    "impute",
    "Write the rows with their missing cells filled in.",
    *rows_argument,
    particles_option(PARTICLES),
    click.option("--draws", type=click.IntRange(1), help="Write this many random completions, with a `draw` column."),
    click.option("--complete", is_flag=True, help="Fill even the cells that do not apply."),
    seed_option,
)
verb(
    "predict",
    "Write each row's mean, quantiles and chances for its targets.",
    *rows_argument,
    click.option("--target", metavar="COLUMN", multiple=True, help="May be repeated. Default: the run's own targets."),
    click.option("--quantile", "quantiles", metavar="LEVEL", multiple=True, help="Such as 0.99. May be repeated."),
    click.option("--above", metavar="VALUE", multiple=True, help="Write the chance of exceeding it. May be repeated."),
    particles_option(predict.PARTICLES),
)
verb(
    "sample",
    "Write new rows drawn from the whole model.",
    click.option("-n", "--count", type=click.IntRange(1), default=100, show_default=True, help="How many rows."),
    given_option,
    seed_option,
    click.option("--complete", is_flag=True, help="Leave no gaps."),
    click.option("--noise/--no-noise", default=True, help="Without noise, write the likelihood's centre."),
)
verb(
    "forecast",
    "Write paths that go on from the end of the series DATA.",
    *rows_argument,
    click.option("--steps", type=click.IntRange(1), default=1, show_default=True, help="Rows in each path."),
    click.option("--draws", type=click.IntRange(1), default=1000, show_default=True, help="How many paths."),
    given_option,
    seed_option,
)


@main.command()
@opens_run
@click.argument("data")
@click.option("--start", metavar="TIME", help="The first day. Default: the first after the run's training days.")
@click.option("--hold", metavar="COLUMN=WEIGHT", multiple=True, help="May be repeated. Default: 1/n of each column.")
@click.option("--level", metavar="X", default="0.01", show_default=True, help="The quantile's level.")
@click.option("-o", "--output", "out", type=Path, metavar="FILE", help="The table of days, or a .png for the picture.")
@reading_options
@data_dir_option
def backtest(run: Run, data: str, hold: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Test a portfolio's VaR on each day of the series DATA, and draw it beside the output, or in backtest.png."""
    from .run.backtest_files import save

    if not all("=" in text for text in hold):
        raise click.BadParameter("--hold takes COLUMN=WEIGHT")
    weights: dict[str, Any] = dict(text.rsplit("=", 1) for text in hold)
    result, picture = run.backtest(data, weights=weights or None, out=out, **options), out
    if out is None or out.suffix.lower() != ".png":  # It shows real days, so it stays out of the run's folder.
        save(result, picture := out.with_suffix(".png") if out else Path("backtest.png"))
    click.echo(f"{result}\nThe picture is {picture}")


priors_option = click.option(
    "--prior", "priors", metavar="NAME", multiple=True, default=PAPER_PRIORS, help="May be repeated. Default: all five."
)


def study_options(command: Command) -> Command:
    out = click.option("--out", type=Path, metavar="DIR", help="The folder for results. Run again to resume.")
    workers = click.option("--workers", type=click.IntRange(1), help="Processes. Default: one a core, if they fit.")
    return out(workers(command))


def _print_study(text: str, out: Path) -> None:
    click.echo(f"{text}\nSaved in {out}")


@main.command(cls=_Grouped)
@click.argument("data", default="ovals")
@priors_option
@click.option("--seeds", type=click.IntRange(1), default=6, show_default=True, help="Runs for each prior.")
@study_options
@training_options("prior", "seed")
@data_dir_option
def compare(data: str, out: Path | None, **options: Any) -> None:
    """Train several priors on DATA over the same seeds and splits, and test which is better."""
    from .compare import compare

    out = out or Path("runs", f"compare-{bare_name(data)}")
    _print_study(compare(data, out=out, **_given(options)), out)


@main.group()
def reproduce() -> None:
    """Run the paper's experiments."""


@reproduce.command()
@click.option("--epochs", type=click.IntRange(1), help="Default: 150.")
@click.option("--seeds", type=click.IntRange(1), help="Random splits. Default: 10.")
@click.option("--sensitivity", is_flag=True, help="Also vary the scaling, the decoder's noise and the ovals.")
@study_options
def ovals(out: Path | None, **options: Any) -> None:
    """Figures 2, 3 and 4."""
    from .paper.ovals import reproduce

    out = out or Path("runs", "reproduce-ovals")
    _print_study(reproduce(out, **_given(options)), out)


@reproduce.command()
@click.option("--epochs", type=click.IntRange(1), help="Default: 1,000, which takes hours on a CPU.")
@click.option("--seeds", type=click.IntRange(1), help="Runs for each prior. Default: 1.")
@priors_option
@click.option("--df", type=click.Choice(["amortized", "learned"]), help="Default: amortized, as in the paper.")
@study_options
@data_dir_option
def omniglot(out: Path | None, **options: Any) -> None:
    """Figure 5, and Tables 1 and 2."""
    from .paper.omniglot import reproduce

    out = out or Path("runs", "reproduce-omniglot")
    _print_study(reproduce(out, **_given(options)), out)
