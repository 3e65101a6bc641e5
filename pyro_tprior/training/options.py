"""The options of a training run. The command line is generated from this class."""

import difflib
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from textwrap import fill
from typing import Any, Literal, NamedTuple, TypedDict

import click
from torch import nn

from ..data.io.dialect import Dialect
from .parts import LIKELIHOODS


class Values(NamedTuple):
    """What values an option takes: those that one of click's types accepts."""

    description: str
    metavar: str
    types: list[click.ParamType]


def _one_of(*words: str, otherwise: Values | None = None) -> Values:
    choice = click.Choice(words, case_sensitive=False)
    if otherwise:
        description = f"{', '.join(words)} or {otherwise.description}"
        return Values(description, "|".join([*words, otherwise.metavar]), [choice, *otherwise.types])
    return Values(f"one of {', '.join(words)}", "|".join(words), [choice])


COUNT = Values("a whole number above 0", "N", [click.IntRange(1)])
WHOLE = Values("a whole number, 0 or more", "N", [click.IntRange(0, 2**63 - 1)])
POSITIVE = Values("a number above 0", "X", [click.FloatRange(0, min_open=True)])
NOT_NEGATIVE = Values("a number, 0 or more", "X", [click.FloatRange(0)])
FRACTION = Values("a fraction from 0 to below 1", "X", [click.FloatRange(0, 1, max_open=True)])
LEVEL = Values("a number between 0 and 1", "X", [click.FloatRange(0, 1, min_open=True, max_open=True)])
NUMBER = Values("a number", "X", [click.FLOAT])
FLAG = Values("True or False", "", [click.BOOL])
NAMES = Values("column names", "COLUMN", [])
RULES = Values("rules, as text", "RULE", [])
COLUMN = Values("a column's name", "COLUMN", [click.types.convert_type(str.strip)])
_KIND_NAMES = "number", "integer", "category", "date", "id", "carry"
KINDS = Values("NAME=KIND, where KIND is number, integer, category, date, id or carry", "NAME=KIND", [])
TEXT = Values("text", "TEXT", [click.STRING])
NAME = Values("a name", "NAME", [click.types.convert_type(str.lower)])
DEVICE = _one_of("auto", "cpu", "cuda")


# The fields of `Config` stand in these groups. Each is given by its first field.
GROUPS = {
    "prior": "Options that most people need",
    "sep": "Reading a table",
    "links": "The model",
    "elbo": "Training",
}


def _option(kind: Values, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True)
class Config:
    """Every option of a run, as resolved. None stands for one that does not apply, or was not needed."""

    prior: str = _option(
        NAME,
        "mvn-diag, mvn-full, mvt-diag, mvt-full, batch-st or a plug-in. Default: batch-st; mvt-diag for tables.",
    )
    exclude: list[str] | None = _option(NAMES, "A column to carry through without modelling it, such as a label.")
    columns: dict[str, str] | None = _option(
        KINDS, "A column's kind, where the inferred one is wrong: number, integer, category, date, id or carry."
    )
    target: list[str] | None = _option(NAMES, "A column to learn given the others, which are then inputs.")
    input: list[str] | None = _option(NAMES, "A column that the model is given, while it learns the others.")
    weight: str | None = _option(COLUMN, "A column that says how many times each row counts.")
    group: str | None = _option(COLUMN, "A column that says which rows belong together, such as a patient's number.")
    time: str | None = _option(COLUMN, "A column or an index that orders the rows. Each is modelled given its past.")
    rules: list[str] | None = _option(RULES, "A rule that every row keeps, such as 'paid <= billed' or 'share <= 1'.")
    ignore_rules: list[str] | None = _option(RULES, "A rule not to find, as it is printed. Or a column's name, or all.")
    epochs: int = _option(COUNT, "The most epochs to train for.")
    seed: int = _option(WHOLE, "Seeds the split, the weights, the order of rows and the noise.", 0)
    device: str = _option(DEVICE, "Where to compute. auto takes CUDA where there is one.", "auto")

    sep: str | None = _option(TEXT, "The character between a table's cells.")
    decimal: str | None = _option(_one_of(".", ","), "A table's decimal mark.")
    header: bool | None = _option(FLAG, "Whether a table's first row holds its column names.")
    encoding: str | None = _option(TEXT, "A table's text encoding, such as cp1252.")
    sheet: str | None = _option(TEXT, "The sheet of a workbook to read.")
    date_order: str | None = _option(_one_of("day-first", "month-first"), "How to read a date such as 03/04/2024.")

    links: bool = _option(FLAG, "Whether a table's cells are drawn given each other. Default: the data decides.")
    components: int = _option(COUNT, "Make the prior a learned mixture of this many. Default: 16 or 32 for tables.")
    df: str | float | None = _option(
        _one_of("learned", "amortized", otherwise=POSITIVE), "A t prior's df. Default: learned."
    )
    df_min: float | None = _option(POSITIVE, "The floor of df. Default: 2.1, or 4.1 under a normal likelihood.")
    extra_df: str | float | None = _option(
        _one_of("learned", otherwise=NOT_NEGATIVE), "What the posterior adds to the prior's df."
    )
    prior_scale: float = _option(POSITIVE, "The prior's scale.", 1.0)
    latent_dim: int = _option(COUNT, "The size of the latent vector.")
    network: str = _option(_one_of("linear", "mlp", "conv"), "The encoder's and decoder's kind.")
    hidden: int | None = _option(COUNT, "The width of the hidden dense layers.")
    bias: bool = _option(FLAG, "Whether layers have biases.", True)
    likelihood: str = _option(_one_of(*LIKELIHOODS), "Default: columns for tables, bernoulli for pixels.")
    noise_scale: str | float | None = _option(
        _one_of("learned", otherwise=POSITIVE), "The likelihood's scale, after scaling."
    )
    scaling: str = _option(_one_of("margins", "standard", "pixels", "none"), "How values are scaled for the model.")

    elbo: str = _option(_one_of("mean-field", "trace", "importance"), "The exact KL, a sampled one, or weighted draws.")
    particles: int = _option(COUNT, "Samples of z a row and step. Default: 1, or 4 for --elbo importance.")
    kl_weight: float = _option(POSITIVE, "The KL's weight in the training objective.", 1.0)
    warmup: int = _option(WHOLE, "Epochs over which the KL's weight rises to its full value.")
    hide: float = _option(FRACTION, "The share of rows that lose cells at random, as practice for imputing.")
    jitter: float | None = _option(FRACTION, "How far training images are shifted and stretched at random.")
    dropout: float | None = _option(FRACTION, "Under links, the share of the decoder's units that a step drops.")
    weight_decay: float = _option(NOT_NEGATIVE, "How fast the decoder's dense layers shrink, as in AdamW.")
    average: float = _option(FRACTION, "Keep the mean of the weights over about this last share of the steps.")
    batch_size: int = _option(COUNT, "Rows a step, over all processes.")
    optimizer: str = _option(_one_of("adam", "muon"), "muon takes orthogonal steps in the decoder's dense layers.")
    lr: float = _option(POSITIVE, "The learning rate.")
    shape_lr: float = _option(POSITIVE, "The learning rate of df and of the noise's shape and scale.")
    decay: int = _option(WHOLE, "Epochs over which the rates fall, on a cosine, to 3% or less. 0 keeps them constant.")
    clip_norm: float = _option(NOT_NEGATIVE, "The largest norm of a row's mean gradient. 0 does not clip.")
    validation: float = _option(FRACTION, "The share of rows held out. 0 trains on every row.")
    patience: int | None = _option(WHOLE, "Stop after this many epochs without a better validation loss. 0 never does.")
    compile: str = _option(_one_of("auto", "on", "off"), "off is plain SVI.step; on compiles the step.", "auto")
    show_data: bool = _option(FLAG, "Whether report.png may show some of your rows or images.", False)

    @classmethod
    def parse(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The options that were given, checked and in their standard form."""
        kinds = {option.name: option.metadata["kind"] for option in fields(cls)}
        for name in options.keys() - kinds.keys():
            if name in ("sample_weight", "weights"):
                raise TypeError(f"unknown option {name!r}: put the weights in a column, and name it with weight=")
            close = difflib.get_close_matches(name, kinds, 1)
            raise TypeError(f"unknown option {name!r}" + (f": did you mean {close[0]!r}?" if close else ""))
        return {name: checked(flag(name), kinds[name], value) for name, value in options.items() if value is not None}

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Options(TypedDict, total=False):
    """`train`'s options as an editor sees them: the fields of `Config`, and the parts that may be your own."""

    prior: str | nn.Module | type[nn.Module]
    exclude: str | Sequence[Any]
    columns: Mapping[Any, Literal["number", "integer", "category", "date", "id", "carry"]]
    target: str | int | Sequence[Any]
    input: str | int | Sequence[Any]
    weight: str
    group: str
    time: str
    rules: str | Sequence[str]
    ignore_rules: str | Sequence[str]
    epochs: int
    seed: int
    device: Literal["auto", "cpu", "cuda"]
    sep: str
    decimal: Literal[".", ","]
    header: bool
    encoding: str
    sheet: str
    date_order: Literal["day-first", "month-first"]
    links: bool
    components: int
    df: Literal["learned", "amortized"] | float
    df_min: float
    extra_df: Literal["learned"] | float
    prior_scale: float
    latent_dim: int
    network: Literal["linear", "mlp", "conv"]
    hidden: int
    bias: bool
    likelihood: str | nn.Module | type[nn.Module]
    noise_scale: Literal["learned"] | float
    scaling: Literal["margins", "standard", "pixels", "none"]
    elbo: Literal["mean-field", "trace", "importance"]
    particles: int
    kl_weight: float
    warmup: int
    hide: float
    jitter: float
    dropout: float
    weight_decay: float
    average: float
    batch_size: int
    optimizer: Literal["adam", "muon"]
    lr: float
    shape_lr: float
    decay: int
    clip_norm: float
    validation: float
    patience: int
    compile: Literal["auto", "on", "off"]
    show_data: bool
    encoder: nn.Module | type[nn.Module]
    decoder: nn.Module | type[nn.Module]
    vae: type[nn.Module]


def declared_kinds(options: Mapping[str, Any]) -> dict[str, str]:
    """The kinds that the user gave, by column."""
    roles = {options[role]: role for role in ("group", "weight", "time") if options.get(role)}
    return (options.get("columns") or {}) | dict.fromkeys(options.get("exclude") or (), "carry") | roles


def dialect_of(options: Mapping[str, Any]) -> Dialect:
    return Dialect(*map(options.get, Dialect._fields))


def help_text(option: Field) -> str:
    return option.metadata["help"] + ("" if option.default is None else f" Default: {option.default}.")


def listing() -> str:
    """Every option, for a docstring."""
    lines = []
    for option in fields(Config):
        lines += [f"\n    {GROUPS[option.name]}:"] if option.name in GROUPS else []
        kind = "a dict from column name to kind" if option.name == "columns" else option.metadata["kind"].description
        lines.append(
            fill(
                f"{option.name} ({kind}): {help_text(option)}", 116, initial_indent=8 * " ", subsequent_indent=12 * " "
            )
        )
    return "\n".join(lines) + "\n"


def checked(name: str, kind: Values, value: Any) -> Any:
    if kind in (NAMES, RULES):
        return [str(each).strip() for each in ([value] if isinstance(value, (str, int)) else value)]
    if kind is KINDS:
        return _kinds(value)
    if kind is COLUMN and not isinstance(value, (str, int)):
        raise ValueError(f"{name} must be {kind.description}, not a {type(value).__name__}: put it in the table")
    for accepting in kind.types:
        with suppress(click.BadParameter):
            parsed = accepting.convert(str(value), None, None)  # As text, so that 1.5 is no whole number.
            if not isinstance(parsed, float) or math.isfinite(parsed):
                return parsed
    raise ValueError(f"{name} must be {kind.description}, not {value!r}")


def flag(name: str) -> str:
    return "--" + (name[:-1] if name in ("columns", "rules", "ignore_rules") else name).replace("_", "-")


def _kinds(given: Any) -> dict[str, str]:
    texts = [given] if isinstance(given, str) else given
    pairs = given.items() if isinstance(given, Mapping) else [str(text).rpartition("=")[::2] for text in texts]
    for name, kind in pairs:
        if name == "" or str(kind).strip().lower() not in _KIND_NAMES:
            raise ValueError(f"--column takes {KINDS.description}, not {f'{name}={kind}'.lstrip('=')!r}")
    return {str(name).strip(): kind.strip().lower() for name, kind in pairs}
