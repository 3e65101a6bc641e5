"""The options of a training run. The command line is generated from this class."""

import difflib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from ..likelihoods import LIKELIHOODS


class Kind(NamedTuple):
    """What values an option takes. `parse` also reads the command line's text, and gives None for a bad one."""

    description: str
    metavar: str
    parse: Callable[[Any], Any]


def _number(description: str, allowed: Callable[[float], bool], whole: bool = False) -> Kind:
    convert: Callable[[Any], float] = int if whole else float

    def parse(value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, (str, Integral if whole else Real)):
            return None
        try:
            number = convert(value)
        except ValueError:
            return None
        return number if math.isfinite(number) and allowed(number) else None

    return Kind(description, "N" if whole else "X", parse)


def _one_of(*words: str, otherwise: Kind | None = None) -> Kind:
    def parse(value: Any) -> Any:
        if isinstance(value, str) and value.lower() in words:
            return value.lower()
        return otherwise.parse(value) if otherwise else None

    if otherwise:
        return Kind(f"{', '.join(words)} or {otherwise.description}", "|".join([*words, otherwise.metavar]), parse)
    return Kind(f"one of {', '.join(words)}", "|".join(words), parse)


def _names(value: Any) -> list[str]:
    return [str(name).strip() for name in ([value] if isinstance(value, (str, int)) else value)]


COUNT = _number("a whole number above 0", lambda n: n > 0, whole=True)
WHOLE = _number("a whole number, 0 or more", lambda n: 0 <= n < 2**63, whole=True)
POSITIVE = _number("a number above 0", lambda x: x > 0)
NOT_NEGATIVE = _number("a number, 0 or more", lambda x: x >= 0)
FRACTION = _number("a fraction from 0 to below 1", lambda x: 0 <= x < 1)
FLAG = Kind("True or False", "", lambda value: bool(value) if value in (True, False) else None)
NAMES = Kind("column names", "COLUMN", _names)
NAME = Kind("a name", "NAME", lambda value: value.lower() if isinstance(value, str) else None)
DEVICE = _one_of("auto", "cpu", "cuda")


def _option(kind: Kind, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True)
class Config:
    """None stands for a value that is chosen from the data, or that does not apply."""

    prior: str = _option(NAME, "mvn-diag, mvn-full, mvt-diag, mvt-full, batch-st, or a plug-in's.", "batch-st")
    df: Any = _option(_one_of("learned", "amortized", otherwise=POSITIVE), "A t prior's df. Default: learned.")
    df_min: Any = _option(POSITIVE, "The floor of df. Default: 2.1, or 4.1 under a normal likelihood.")
    prior_scale: float = _option(POSITIVE, "The prior's scale.", 1.0)
    latent_dim: Any = _option(COUNT, "The size of the latent vector.")
    network: Any = _option(_one_of("linear", "mlp", "conv"), "The encoder's and decoder's kind.")
    hidden: Any = _option(COUNT, "The width of the hidden dense layers.")
    bias: bool = _option(FLAG, "Whether layers have biases.", True)
    likelihood: Any = _option(_one_of(*LIKELIHOODS), "Default: bernoulli for pixels, else student-t.")
    noise_scale: Any = _option(_one_of("learned", otherwise=POSITIVE), "The likelihood's scale, after scaling.")
    scaling: Any = _option(_one_of("standard", "pixels", "none"), "How values are scaled for the model.")
    exclude: Any = _option(NAMES, "A column to carry through without modelling it. May be repeated.")
    elbo: str = _option(_one_of("mean-field", "trace"), "The exact KL, or a sampled one.", "mean-field")
    particles: int = _option(COUNT, "Samples of z a row and step.", 1)
    kl_weight: float = _option(POSITIVE, "The KL's weight in the training objective.", 1.0)
    warmup: int = _option(WHOLE, "Epochs over which the KL's weight rises to its full value.", 0)
    hide: Any = _option(FRACTION, "The share of rows that lose cells at random, as practice for imputing.")
    jitter: Any = _option(FRACTION, "How far training images are shifted and stretched at random.")
    epochs: Any = _option(COUNT, "The most epochs to train for.")
    batch_size: Any = _option(COUNT, "Rows a step, over all processes.")
    lr: Any = _option(POSITIVE, "Adam's learning rate.")
    shape_lr: Any = _option(POSITIVE, "The learning rate of df and the noise scale. Default: 10 times lr.")
    decay: Any = _option(WHOLE, "Epochs over which the rates fall, on a cosine, to 3%. 0 keeps them constant.")
    clip_norm: Any = _option(NOT_NEGATIVE, "The largest norm of a row's mean gradient. 0 does not clip.")
    validation: Any = _option(FRACTION, "The share of rows held out. 0 trains on every row.")
    patience: Any = _option(WHOLE, "Stop after this many epochs without a better validation loss. 0 never does.")
    seed: int = _option(WHOLE, "Seeds the split, the weights, the order of rows and the noise.", 0)
    device: str = _option(DEVICE, "auto takes CUDA where there is one.", "auto")
    compile: str = _option(_one_of("auto", "on", "off"), "off is plain SVI.step; on compiles the step.", "auto")

    @classmethod
    def parse(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The options that were given, checked and in their standard form."""
        kinds = {option.name: option.metadata["kind"] for option in fields(cls)}
        for name in options.keys() - kinds.keys():
            close = difflib.get_close_matches(name, kinds, 1)
            raise TypeError(f"unknown option {name!r}" + (f": did you mean {close[0]!r}?" if close else ""))
        return {name: checked(flag(name), kinds[name], value) for name, value in options.items() if value is not None}

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def checked(name: str, kind: Kind, value: Any) -> Any:
    parsed = kind.parse(value)
    if parsed is None:
        raise ValueError(f"{name} must be {kind.description}, not {value!r}")
    return parsed


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
