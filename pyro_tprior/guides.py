"""Pyro's normal autoguides, with Student's t's of a learned df in place of the normals."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from pyro.distributions import TransformedDistribution
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal, init_to_feasible, init_to_median
from pyro.infer.autoguide.utils import deep_setattr
from pyro.nn import PyroModule, PyroParam
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transforms

from . import _internals as internals
from .distributions import DiagMultivariateStudentT, MultivariateStudentT, StudentT
from .distributions.light_tails import LightTails

DF_START, DF_MIN, DF_MAX = 10.0, 2.1, 1000.0
SKEW_RANGE = constraints.interval(-0.95, 0.95)  # At ±1, one tail would have no width.


class AutoStudentT(AutoNormal):
    """A mean-field guide for any model: each element of each latent site is a t, in unconstrained space.

    An element is u ~ t(df, loc, scale²). All three are learned for each element, as `guide.dfs.<site>`,
    `guide.locs.<site>` and `guide.scales.<site>`. The exponential of a t has no mean, so at a constrained site u is
    given a normal's tails and a learned skew, `guide.skews.<site>`, before `biject_to(support)`. Everything else is
    as in `pyro.infer.autoguide.AutoNormal`. Calling the guide gives a dict of draws, by site.

    Args:
        model: A Pyro model with continuous latent sites.
        init_loc_fn: Gives each site's starting value, like Pyro's `init_to_median`.
        init_scale: Each element's starting scale.
        create_plates: Takes the model's arguments and gives its plates, for subsampling.
        init_df: Each element's starting df.
        df_min: df stays between this and 1000. Above 2, an element has a variance.

    Example:
        >>> import pyro, pyro.distributions as dist
        >>> def model():
        ...     pyro.sample("rate", dist.LogNormal(0.0, 1.0))
        >>> guide = AutoStudentT(model)
        >>> list(guide())
        ['rate']
        >>> guide.quantiles([0.05, 0.5, 0.95])["rate"].round(decimals=2)
        tensor([0.8400, 1.0000, 1.1800])
    """

    def __init__(
        self,
        model: Callable,
        *,
        init_loc_fn: Callable = init_to_feasible,
        init_scale: float = 0.1,
        create_plates: Callable | None = None,
        init_df: float = DF_START,
        df_min: float = DF_MIN,
    ) -> None:
        super().__init__(model, init_loc_fn=init_loc_fn, init_scale=init_scale, create_plates=create_plates)
        self.init_df, self.df_constraint = init_df, _df_constraint(init_df, df_min)

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        super()._setup_prototype(*args, **kwargs)
        self.dfs, self.skews = PyroModule(), PyroModule()
        for name, (loc, event_dim) in internals.autoguide_locs(self).items():
            start = torch.full_like(loc, self.init_df)
            deep_setattr(self.dfs, name, PyroParam(start, self.df_constraint, event_dim))
            if _is_constrained(self.prototype_trace.nodes[name]):
                deep_setattr(self.skews, name, PyroParam(torch.zeros_like(loc), SKEW_RANGE, event_dim))

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Draw every latent site, given the model's arguments."""
        if self.prototype_trace is None:
            self._setup_prototype(*args, **kwargs)
        with _HeavyTails(self):
            return super().forward(*args, **kwargs)

    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's median, which a skew moves away from the location."""
        return {name: values[0] for name, values in self.quantiles([0.5]).items()}

    @torch.no_grad()
    def quantiles(self, quantiles: Sequence[float], *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's values at these probabilities, along a new first dimension."""
        results = {}
        for name, site in self.prototype_trace.iter_stochastic_nodes():
            df, loc, scale = (attrgetter(name)(part) for part in (self.dfs, self.locs, self.scales))
            values = _quantiles(quantiles, df, loc, scale)
            if _is_constrained(site):
                values = LightTails(df, loc, scale, attrgetter(name)(self.skews))(values)
            results[name] = biject_to(site["fn"].support)(values)
        return results


class _HeavyTails(Messenger):
    """Turns `AutoNormal`'s normals into t's, which leaves plates and constraints to Pyro."""

    def __init__(self, guide: AutoStudentT) -> None:
        super().__init__()
        self.dfs, self.skews = guide.dfs, guide.skews
        self.sites = {f"{name}_unconstrained": site for name, site in guide.prototype_trace.iter_stochastic_nodes()}

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["name"] in self.sites and msg["infer"].get("is_auxiliary"):
            site, normal = self.sites[msg["name"]], getattr(msg["fn"], "base_dist", msg["fn"])
            part_of = attrgetter(site["name"])  # The site's plates are active, and subsample what this reads.
            df = part_of(self.dfs)
            fn = StudentT(df, normal.loc, normal.scale)
            if _is_constrained(site):
                fn = TransformedDistribution(fn, LightTails(df, normal.loc, normal.scale, part_of(self.skews)))
            msg["fn"] = fn.to_event(msg["fn"].event_dim)


class AutoMultivariateStudentT(AutoMultivariateNormal):
    """A guide for any model: one multivariate t over all latent sites together, in unconstrained space.

    The latent vector is u ~ t(df, loc, L Lᵀ), with one learned df, `guide.df`. Its elements are correlated, and
    are extreme together, as a regression's weights are when its noise is unknown. The elements of constrained sites
    are then given a normal's tails and a learned skew, `guide.skew`, so that they have means. Everything else is as in
    `pyro.infer.autoguide.AutoMultivariateNormal`. Calling the guide gives a dict of draws, by site.

    Args:
        model: A Pyro model with continuous latent sites.
        init_loc_fn: Gives each site's starting value.
        init_scale: Each element's starting scale.
        init_df: The starting df.
        df_min: df stays between this and 1000. Above 2, the vector has a covariance.

    Example:
        >>> import pyro, pyro.distributions as dist
        >>> def model():
        ...     pyro.sample("weights", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        >>> guide = AutoMultivariateStudentT(model, init_df=5.0)
        >>> guide()["weights"].shape, round(guide.get_posterior().df.item())
        (torch.Size([3]), 5)
    """

    def __init__(
        self,
        model: Callable,
        init_loc_fn: Callable = init_to_median,
        init_scale: float = 0.1,
        *,
        init_df: float = DF_START,
        df_min: float = DF_MIN,
    ) -> None:
        super().__init__(model, init_loc_fn=init_loc_fn, init_scale=init_scale)
        self.init_df, self.df_constraint = init_df, _df_constraint(init_df, df_min)

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        super()._setup_prototype(*args, **kwargs)
        self.df = PyroParam(self.loc.new_full((), self.init_df), self.df_constraint)
        masks = [
            torch.full_like(biject_to(site["fn"].support).inv(site["value"]), _is_constrained(site), dtype=torch.bool)
            for _, site in self.prototype_trace.iter_stochastic_nodes()
        ]
        self.register_buffer("constrained", torch.cat([mask.flatten() for mask in masks]), persistent=False)
        self.has_constraints = bool(self.constrained.any())
        if self.has_constraints:
            self.skew = PyroParam(torch.zeros_like(self.loc), SKEW_RANGE)

    def get_base_dist(self) -> DiagMultivariateStudentT:
        """t(df, 0, I), which `get_transform()` maps to the posterior."""
        return DiagMultivariateStudentT(self.df, torch.zeros_like(self.loc), 1.0)

    def get_transform(self, *args: Any, **kwargs: Any) -> Transform:
        """The map from `get_base_dist()` to the posterior."""
        affine = super().get_transform(*args, **kwargs)
        return transforms.ComposeTransform([affine, self._light_tails()]) if self.has_constraints else affine

    def get_posterior(self, *args: Any, **kwargs: Any) -> MultivariateStudentT | TransformedDistribution:
        """The distribution of the unconstrained latent vector. If a site is constrained, the t is its `base_dist`."""
        t = MultivariateStudentT(self.df, self.loc, self.scale.unsqueeze(-1) * self.scale_tril)
        return TransformedDistribution(t, self._light_tails()) if self.has_constraints else t

    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's median, which a skew moves away from the location."""
        return {name: values[0] for name, values in self.quantiles([0.5]).items()}

    @torch.no_grad()
    def quantiles(self, quantiles: Sequence[float], *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's values at these probabilities, along a new first dimension."""
        vectors = _quantiles(quantiles, self.df, self.loc, self._marginal_scale())
        if self.has_constraints:
            vectors = self._light_tails()(vectors)
        rows = [internals.autoguide_values(self, vector) for vector in vectors]
        return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}

    def _marginal_scale(self) -> Tensor:
        return self.scale * self.scale_tril.norm(dim=-1)

    def _light_tails(self) -> LightTails:
        return LightTails(self.df, self.loc, self._marginal_scale(), self.skew, self.constrained)


def _is_constrained(site: dict[str, Any]) -> bool:
    """Whether a map leads to the site's support. Bounds count too: near one, the sigmoid is an exponential."""
    transform = biject_to(site["fn"].support)
    while isinstance(transform, transforms.IndependentTransform):
        transform = transform.base_transform
    return transform != transforms.identity_transform


def _df_constraint(start: float, low: float) -> constraints.Constraint:
    if not 0 < low < start < DF_MAX:
        raise ValueError(f"0 < df_min < init_df < {DF_MAX:g} must hold, but df_min is {low} and init_df is {start}")
    return constraints.interval(float(low), DF_MAX)


def _quantiles(probabilities: Sequence[float], df: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    from scipy import stats  # torch has no inverse of the t's CDF, and SciPy is slow to import.

    levels = torch.as_tensor(probabilities, dtype=torch.float64, device="cpu").reshape(-1, *[1] * loc.dim())
    standard = stats.t.ppf(levels.numpy(), df.detach().cpu().double().numpy())
    return loc + scale * torch.from_numpy(standard).to(loc)
