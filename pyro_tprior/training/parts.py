"""The user's own parts of a model: taken from the options, named in a run folder, and found again."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from .. import likelihoods
from ..blueprint import Blueprint
from ..families import PAPER_PRIORS, Family, get_family
from ..likelihoods import Likelihood
from ..tables.blueprint import TableBlueprint
from ..tables.likelihood import ColumnLikelihood
from ..tables.links.blueprint import LinkedBlueprint
from ..vae import VAE

LIKELIHOODS = {"columns": ColumnLikelihood} | likelihoods.LIKELIHOODS
# What a user may replace, by a subclass of these or (but for the VAE) by an instance.
ROLES: dict[str, type[nn.Module]] = {
    "prior": Family,
    "likelihood": Likelihood,
    "encoder": nn.Module,
    "decoder": nn.Module,
    "vae": VAE,
}
Parts = dict[str, Any]
_OUR_NAMES: dict[type, str] = {get_family(name): name for name in PAPER_PRIORS}
_OUR_NAMES |= {likelihood: name for name, likelihood in LIKELIHOODS.items()}


def take_parts(options: dict[str, Any]) -> Parts:
    """Remove from `options` those that are objects. A class of ours becomes its name, which outlives its path."""
    parts = {}
    for role, base in ROLES.items():
        part = options.pop(role, None)
        if part is None or part is VAE:
            continue
        if role in ("prior", "likelihood") and (name := part if isinstance(part, str) else _OUR_NAMES.get(part)):
            options[role] = name
            continue
        if not (issubclass(part, base) if isinstance(part, type) else role != "vae" and isinstance(part, base)):
            instance = "" if role == "vae" else " or an instance of one"
            raise TypeError(f"{role} must be a subclass of {base.__name__}{instance}, not {part!r}")
        parts[role] = part
    return parts


def settle(given: dict[str, Any], parts: Parts) -> dict[str, Any]:
    """The given options, with the names of the user's family and likelihood, and a family instance's size."""
    if isinstance(part := parts.get("prior"), Family):
        usual = {"prior_scale": 1, "latent_dim": part.dim, "df": None, "df_min": None, "extra_df": None}
        if any((given.get(name) or value) != value for name, value in usual.items()):
            raise ValueError(
                "a family instance has its own latent_dim, df, df_min, extra_df and prior_scale: leave those out"
            )
        given = given | {"latent_dim": part.dim}
    roles = parts.keys() & {"prior", "likelihood"}
    return given | {role: class_name(parts[role]).rpartition(".")[2].lower() for role in roles}


def blueprint_for(options: Any) -> Blueprint:
    """The one place that chooses among the models, by a `Config` or by the options that are settled so far."""
    if options["likelihood"] != "columns":
        return Blueprint()
    return LinkedBlueprint() if options["links"] else TableBlueprint()


def family_type(prior: str, parts: Parts) -> type[Family]:
    """The class that the family's options go to. An instance has had its own."""
    part = parts.get("prior") or get_family(prior)
    return part if isinstance(part, type) else Family


def likelihood_type(likelihood: str, parts: Parts) -> type[Likelihood] | Likelihood:
    return parts.get("likelihood") or LIKELIHOODS[likelihood]


def describe(parts: Parts) -> dict[str, dict[str, Any]]:
    """What a run folder records of the user's parts."""
    return {role: {"class": class_name(part), "instance": not isinstance(part, type)} for role, part in parts.items()}


def recover(described: dict[str, dict[str, Any]], given: Parts) -> Parts:
    """The parts that a saved run needs. Classes are looked up among those already defined, never imported."""
    if extra := given.keys() - described.keys():
        raise ValueError(f"this run was trained with the library's own {min(extra)}, so none can be passed")
    parts = dict(given)
    for role in described.keys() - given.keys():
        name = described[role]["class"]
        if described[role]["instance"]:
            raise ValueError(f"this run needs its {role}, a {name}: in Python, pass a new one as {role}=...")
        found = [cls for cls in _subclasses(ROLES[role]) if class_name(cls) == name]
        if not found:
            raise ValueError(f"this run needs the class {name}, which is not imported: import it, or pass {role}=...")
        parts[role] = found[-1]
    return parts


def class_name(part: Any) -> str:
    cls = part if isinstance(part, type) else type(part)
    return _OUR_NAMES.get(cls, f"{cls.__module__}.{cls.__qualname__}")


def _subclasses(base: type[nn.Module]) -> Iterator[type[nn.Module]]:
    yield base
    for child in base.__subclasses__():
        yield from _subclasses(child)
