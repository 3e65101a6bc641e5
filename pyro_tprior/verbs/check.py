"""`check`: holds a model's samples against real rows."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.dataset import Split
from ..data.given import column_names
from ..data.io.listing import listed
from ..inference.segments import Misfit, worst_segment
from ..inference.two_sample import DETECTION_ROWS, copying, detection, with_gaps_of
from .calibration import Calibration, calibration
from .model import Model
from .sample import for_inputs_of, sample

_MAX_CELLS, _MAX_ROWS, MIN_ROWS = 2**22, 50_000, 20
_PAIR_COLUMNS, _FEW_ROWS = 40, 500
_FALSE_ALARMS = 0.001
_DETECTION_ALARM = 1.8  # An AUC's standard error is about 0.5 over the root of the rows.
_FAR_RANGES = 10


@dataclass
class Check:
    """What `Run.check` returns. Print it for a short table.

    Attributes:
        real: The real rows as numbers, with each category as the position of its level.
        samples: The model's rows, in the same form.
        names: The columns' names.
        levels: For each category's column, its number of levels.
        detection: The cross-validated ROC-AUC of a classifier that tells samples from real rows. 0.5 is best.
        copying: How much nearer the samples lie to training rows than to held-out ones, from 0.5 for no nearer to
            1 for copies. It is None where the training rows could not be found.
        level_names: Each category's levels, by its name.
        calibration: On a run with targets, how the predictions for the first six hold, by name.
        inputs: The columns that the model is given, which are never blamed.
        dates: The columns that hold dates, as counts of their steps.
        rules: For each rule, how many of the real rows break it, and how many of the samples.
    """

    real: np.ndarray = field(repr=False)
    samples: np.ndarray = field(repr=False)
    names: list[str]
    levels: dict[int, int]
    detection: float | None = None
    copying: float | None = None
    level_names: dict[str, list[str]] = field(default_factory=dict, repr=False)
    calibration: dict[str, Calibration] = field(default_factory=dict, repr=False)
    inputs: list[int] = field(default_factory=list, repr=False)
    dates: list[int] = field(default_factory=list, repr=False)
    rules: dict[str, tuple[int, int]] = field(default_factory=dict, repr=False)

    @cached_property
    def columns(self) -> Any:
        """A DataFrame with each column's distance from 0 to 1, and its far quantiles in real rows and in samples.

        The distance is Kolmogorov's for a number, and the total variation for a category.
        """
        import pandas as pd

        rows = []
        for index in range(len(self.names)):
            real, samples = self.observed(index)
            far = [self.far_level, 1 - self.far_level]
            is_number = index not in (*self.levels, *self.dates) and len(real)
            ends = np.quantile(real, far).tolist() + np.quantile(samples, far).tolist() if is_number else [np.nan] * 4
            rows.append([_distance(real, samples, index in self.levels), ends[0], ends[2], ends[1], ends[3]])
        headings = ["distance", "low, real", "low, samples", "high, real", "high, samples"]
        return pd.DataFrame(rows, pd.Index(self.names), headings)

    @property
    def worst(self) -> str:
        """The name of the column whose samples are furthest from its real cells."""
        return self.modelled.distance.idxmax()

    @property
    def far_level(self) -> float:
        """The tail probability at which quantiles are compared: 0.1% if ten real rows lie beyond that."""
        return next((level for level in (0.001, 0.01) if level * len(self.real) >= 10), 0.05)

    @cached_property
    def correlations(self) -> np.ndarray:
        """Each pair's rank correlation, in real rows and in samples. A category counts as its commonest level."""
        return np.stack([_pairs(np.corrcoef, ranks) for ranks in self._ranks], 1)

    @property
    def worst_pair(self) -> tuple[str, str] | None:
        """The two columns whose rank correlation the samples get most wrong."""
        if not len(self.correlations):
            return None
        first, second = np.array(np.triu_indices(self._ranks[0].shape[1], 1))[:, self._worst_pair]
        return self.names[first], self.names[second]

    @property
    def worst_segment(self) -> str | None:
        """In words, the segment of the rows in which the samples get another column's mean most wrong."""
        if not (found := self._misfit):
            return None
        by, column = self.names[found.by], self.names[found.column]
        ends = [
            f"{word} {end:.6g}" for word, end in (("above", found.low), ("up to", found.high)) if abs(end) < math.inf
        ]
        where = self._level(by, found.high) if found.by in self.levels else " and ".join(ends)
        what = (
            f"mean of {column!r}"
            if found.level is None
            else f"share of {self._level(column, found.level)} in {column!r}"
        )
        return (
            f"where {by!r} is {where}, the {what} is {found.real:.4g} in real rows and {found.samples:.4g} in samples"
        )

    @cached_property
    def tail_dependence(self) -> np.ndarray:
        """For each pair of numbers and each side, how often both are extreme if one is: real, then in samples."""
        numbers = [index for index in range(self._ranks[0].shape[1]) if index not in self.levels]
        level = self.joint_level

        def together(beyond: np.ndarray) -> np.ndarray:
            return _pairs(lambda flags: flags @ flags.T / (level * len(beyond)), beyond[:, numbers].astype(float))

        return np.stack([np.append(together(ranks < level), together(ranks > 1 - level)) for ranks in self._ranks], 1)

    @cached_property
    def overshoot(self) -> dict[str, float]:
        """For each number, how far its samples go past the real cells, in multiples of the real range."""
        found = {}
        for index, name in enumerate(self.names):
            real, samples = self.observed(index)
            if index not in (*self.levels, *self.inputs) and len(real) and (extent := np.ptp(real)):
                found[name] = max(0.0, real.min() - samples.min(), samples.max() - real.max()) / extent
        return found

    @property
    def joint_level(self) -> float:
        return 0.01 if len(self.real) >= 2500 else 0.05

    def observed(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """One column's real cells and its sampled ones, less their gaps."""
        real, samples = (rows[~np.isnan(rows[:, index]), index] for rows in (self.real, self.samples))
        return (real, samples) if len(samples) else (real, real)

    def __str__(self) -> str:
        shown = self.modelled.sort_values("distance", ascending=False, kind="stable")[:10]
        lines = [
            f"{len(self.samples):,} samples against {len(self.real):,} real rows. Low and high are the "
            f"{100 * self.far_level:g}% and {100 - 100 * self.far_level:g}% quantiles.",
            shown.to_string(float_format="{:.4g}".format, na_rep="", formatters={"distance": "{:.3f}".format}),
        ]
        if len(self.correlations):
            error = np.abs(np.diff(self.correlations)).mean()
            real, samples = self.correlations[self._worst_pair]
            lines.append(
                f"Pairs:     rank correlations differ by {error:.3f} on average, and most for "
                f"{' and '.join(map(repr, self.worst_pair or ()))}: {real:.2f} in real rows, {samples:.2f} in samples"
            )
        if self._misfit:
            within = " (within the noise)" if self._misfit.excess <= 1 else ""
            lines.append(f"Segments:  {self.worst_segment}{within}")
        if len(self.tail_dependence):
            real, samples = self.tail_dependence.mean(0)
            lines.append(f"Tails:     dependence {real:.3f} in real rows, {samples:.3f} in samples")
        if far := {name: f"{size:.3g}" for name, size in self.overshoot.items() if size > _FAR_RANGES}:
            lines.append(
                f"Reach:     samples go far past what the real rows support, by this many ranges: {listed(far)}"
            )
        for name, (levels, passed, expected, actual) in self.calibration.items():
            tail = ", ".join(
                f"{level:.0%} by {share:.1%}" for level, share in zip(levels, passed) if level in (0.5, 0.9, 0.99)
            )
            lines.append(
                f"Predicted: {name!r} {expected.mean():.4g} against {actual.mean():.4g}; quantiles passed: {tail}"
            )
        if (empty := [np.isnan(rows).mean() for rows in (self.real, self.samples)])[1]:
            lines.append(f"Gaps:      {empty[0]:.1%} of the real cells, {empty[1]:.1%} of the samples'")
        for text, (real, samples) in self.rules.items():
            lines.append(f"Rule:      {text}: broken by {real:,} real rows and {samples:,} samples")
        if self.detection is not None:
            lines.append(f"Detection: AUC {self.detection:.3f} (0.5: samples pass for real rows; 1: none does)")
        if self.copying is not None:
            lines.append(
                f"Copying:   {self.copying:.0%} (50%: no nearer to training rows than to others; 100%: copies)"
            )
        return "\n".join([*lines, self._verdict()])

    def __repr__(self) -> str:
        return str(self)

    def _verdict(self) -> str:
        faults = {name: self._excess(index) for index, name in enumerate(self.names) if index not in self.inputs}
        name = (
            self.worst if faults[self.worst] > 1 or max(faults.values()) <= 1 else max(faults, key=faults.__getitem__)
        )
        verdict = f"The worst column is {name!r}: {self.columns.distance[name]:.1%} of its samples are out of place"
        if faults[name] > 1:
            return f"{verdict}, which is more than chance would explain."
        if self._misfit and self._misfit.excess > 1:
            return f"{verdict}. No column is at fault alone, but the relation under Segments is."
        rows = min(len(self.real), DETECTION_ROWS)
        if self.detection is not None and self.detection > 0.5 + _DETECTION_ALARM / rows**0.5:
            return f"{verdict}. No column is at fault alone, but a classifier can tell the rows from real ones."
        return f"{verdict}, which is no more than chance would explain."

    def _excess(self, index: int) -> float:
        """A column's distance, over the one that chance alone passes in some column of one table in 1,000."""
        real, samples = self.observed(index)
        if not len(real):
            return 0.0
        noise, risk = (1 / len(real) + 1 / len(samples)) ** 0.5, _FALSE_ALARMS / len(self.names)
        limit = noise * (math.log(2 / risk) / 2) ** 0.5
        if index in self.levels:  # Each level adds its own noise, so the total variation has a mean of its own.
            shares = np.unique(np.append(real, samples), return_counts=True)[1] / (len(real) + len(samples))
            limit += noise * np.sqrt(shares * (1 - shares) / (2 * math.pi)).sum()
        return self.columns.distance.iloc[index] / limit

    def _level(self, name: str, code: float) -> str:
        names = self.level_names.get(name, [])
        return repr(names[int(code)]) if code < len(names) else "a rare level" if names else f"level {code:g}"

    @property
    def modelled(self) -> Any:
        """`columns`, without the inputs."""
        return self.columns.drop([self.names[index] for index in self.inputs])

    @property
    def _worst_pair(self) -> int:
        are_inputs = np.isin(np.triu_indices(self._ranks[0].shape[1], 1), self.inputs).all(0)
        return int(np.where(are_inputs, -1, np.abs(np.diff(self.correlations))[:, 0]).argmax())

    @cached_property
    def _misfit(self) -> Misfit | None:
        real, samples = (rows[:, :_PAIR_COLUMNS] for rows in (self.real, with_gaps_of(self.real, self.samples)))
        return worst_segment(real, samples, set(self.levels), _FALSE_ALARMS, self.inputs)

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """Ranks from 0 to 1, for the first columns. A gap gets the middle rank."""
        import pandas as pd

        tables = [rows[:, :_PAIR_COLUMNS].copy() for rows in (self.real, with_gaps_of(self.real, self.samples))]
        for index in self.levels.keys() & range(_PAIR_COLUMNS):
            commonest = np.bincount(self.observed(index)[1].astype(int), minlength=1).argmax()
            for rows in tables:
                rows[:, index] = rows[:, index] == commonest
        ranks = [(pd.DataFrame(rows).rank().to_numpy(), (~np.isnan(rows)).sum(0)) for rows in tables]
        return [np.nan_to_num((rank - 0.5) / count.clip(1), nan=0.5) for rank, count in ranks]


def check(model: Model, data: Dataset, own: tuple[Dataset, Split] | None) -> Check:
    """The whole check. `own` is the training data with its split, if it could be found."""
    result = side_by_side(model, data)
    result.detection = detection(result.real, result.samples, result.levels)
    if own and not model.schema.inputs:
        training, held_out = (model.schema.as_numbers(own[0].values[np.sort(rows[:_MAX_ROWS])]) for rows in own[1])
        result.copying = copying(result.samples, training.numpy(), held_out.numpy(), result.levels)
    return result


def side_by_side(model: Model, data: Dataset) -> Check:
    """Samples beside these rows or, if they are many, beside a random part of them."""
    if len(data) < MIN_ROWS:
        raise ValueError(f"a check needs at least {MIN_ROWS} real rows, and {data.name} has {len(data)}")
    schema, most = model.schema, max(200, min(_MAX_ROWS, _MAX_CELLS // model.schema.features))
    rows = np.random.default_rng(0).permutation(len(data))
    if data.weights is not None:  # Rows repeat only if too few would be left, since a classifier knows the repeats.
        kept = max(data.weights.sum() / data.weights.max(), min(data.effective_units(rows), _FEW_ROWS), MIN_ROWS)
        rows = data.by_weight(rows, kept / len(rows))
    rows = rows[: most * (1 + bool(schema.inputs))]
    count = min(most, 5 * len(rows) + 1000)
    found = calibration(model, data.subset(rows)) if schema.inputs else {}
    if schema.inputs:  # The samples take the inputs of other rows, or a classifier would know the repeats.
        rows, others = np.array_split(rows, 2)
        drawn = for_inputs_of(model, data.values[np.sort(others)], min(most, len(others)))
    else:
        drawn = sample(model, count).values
    real, samples = schema.check(data).as_numbers(data.values[np.sort(rows)]), schema.as_numbers(drawn)
    breaks = [model.rules.break_counts(each.numpy()) for each in (real, samples)]
    return Check(
        real.numpy(),
        samples.numpy(),
        column_names(schema),
        schema.level_counts,
        level_names=schema.levels,
        calibration=found,
        inputs=list(schema.inputs),
        dates=[index for index in range(schema.features) if schema.kind(index) == "date"],
        rules={text: (count, breaks[1][text]) for text, count in breaks[0].items()},
    )


def _distance(real: np.ndarray, samples: np.ndarray, is_category: bool) -> float:
    if not len(real):
        return 0.0
    # Rounded, so that one value in float32 and in float64 is the same value.
    real, samples = (np.sort(cells.clip(-1e38, 1e38).astype(np.float32)) for cells in (real, samples))
    points = np.union1d(real, samples)
    gaps = real.searchsorted(points, "right") / len(real) - samples.searchsorted(points, "right") / len(samples)
    return float(np.abs(np.diff(gaps, prepend=0)).sum() / 2 if is_category else np.abs(gaps).max())


def _pairs(measure: Any, rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        matrix = np.atleast_2d(measure(rows.T))
    return np.nan_to_num(matrix[np.triu_indices(rows.shape[1], 1)])
