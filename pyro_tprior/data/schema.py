"""What a model knows about its data: columns, shape and scaling. It is fitted on training rows alone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch
from .axis import Axis
from .dataset import Dataset
from .pixels import is_series, white_in_training, white_in_use

_PICTURE_MIN_SIDE, _SSIM_MIN_SIDE = 8, 7
_FIT_CELLS = 2**23
_WINSOR_PERCENT = 0.5
# Squares of standardised values must stay finite in float32.
_STANDARD_MAX = 1e12


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool


@dataclass(frozen=True)
class Schema:
    """The model sees `(x − center) / scale`. A scale of 0 marks a constant column."""

    shape: list[int]
    columns: list[str] | None  # The modelled ones.
    all_columns: list[str] | None
    carried: dict[str, str]  # The others, each with its reason.
    center: list[float]  # One value a feature, or one for all, like `scale`.
    scale: list[float]
    pixels: bool  # Whether the model sees values in [0, 1].
    background: float  # The median of those values: the colour of a blank page.
    levels: dict[str, list[str]]  # Of each category.
    types: dict[str, Any]  # The dtypes that new rows get.
    from_integers: bool | None = None  # Whether the training pixels were integers, or all 0 or 1, if that is known.
    inputs: list[int] = field(default_factory=list)  # The columns that the model is given, and does not learn.
    ids: dict[str, Any] = field(default_factory=dict)  # The shapes and dtypes of the carried columns that are ids.
    scales_on_device: ClassVar[bool] = True  # Whether `scaler` takes rows on its device, or else on the CPU.

    @classmethod
    def fit(cls, data: Dataset, rows: np.ndarray, scaling: str) -> "Schema":
        """`scaling` is "pixels", "standard" or "none"."""
        center, scale, background, from_integers = [0.0], [1.0], 0.0, None
        if scaling == "pixels":
            scale, sample = [white_in_training(data)], data.values[_fitting_rows(data, rows)].astype(float).ravel()
            background = float(np.nanmedian(sample[::7])) / scale[0]
            from_integers = data.values.dtype.kind != "f" or not ((sample > 0) & (sample != 1)).any()
        elif scaling == "standard":
            center, scale = map(list, zip(*(_spread(values) for values, _ in fitting_columns(data, rows))))
        all_columns = data.table.names if data.columns and data.table else data.columns
        columns = data.columns, all_columns, data.carried
        shape, pixels = list(data.shape), scaling == "pixels"
        own = {name: getattr(data, name) for name in ("levels", "types", "inputs", "ids")}
        return cls(shape, *columns, center, scale, pixels, background, from_integers=from_integers, **own)

    @property
    def features(self) -> int:
        return math.prod(self.shape)

    @property
    def class_counts(self) -> list[int]:
        """For each cell that the model sees as a class, how many it may be. These cells come last."""
        return []

    @property
    def numbers(self) -> int:
        """How many cells the model sees as numbers."""
        return self.features - len(self.class_counts)

    @property
    def scored_columns(self) -> np.ndarray:
        """The columns that the model sees as logistic scores, in its order."""
        return np.empty(0, int)

    @property
    def white(self) -> float | None:
        """The brightest value, if the cells are pixels."""
        return self.scale[0] if self.pixels else None

    @property
    def image_shape(self) -> ImageShape | None:
        return image_shape(self.shape)

    @property
    def has_ssim(self) -> bool:
        return self.pixels and self.image_shape is not None and min(self.image_shape[:2]) >= _SSIM_MIN_SIDE

    @property
    def level_counts(self) -> dict[int, int]:
        """For each category's column, its number of levels."""
        return {index: len(self.levels[name]) for index, name in enumerate(self.columns or ()) if name in self.levels}

    @property
    def targets(self) -> list[int]:
        """The columns that the model learns."""
        return np.delete(np.arange(self.features), self.inputs).tolist()

    def position(self, index: int) -> int:
        """Where a column stands among the model's cells."""
        return index

    def axis(self, index: int) -> Axis:
        return Axis(self.center[index % len(self.center)], self.scale[index % len(self.scale)])

    def outcomes(self, index: int) -> list[str]:
        """A category's levels, with the placeholder if some have no name."""
        raise NotImplementedError("only the table model has categories")

    def chances(self, index: int, class_probs: Tensor) -> Tensor:
        """The chance of each of those outcomes, from those of the model's classes."""
        raise NotImplementedError("only the table model has categories")

    def is_whole(self, index: int) -> bool:
        """Whether all that the model gives for this column is whole numbers."""
        return False

    def kind(self, index: int) -> str:
        return "number"

    def refusal(self, index: int, value: float) -> str | None:
        """Why a column cannot take this value, if it cannot."""
        return f"it runs from 0 to {self.scale[0]:g}" if self.pixels and not 0 <= value <= self.scale[0] else None

    def check(self, data: Dataset) -> "Schema":
        """Refuse data that does not fit. Its dtype may put pixels on another scale, so give the schema for these."""
        if _squeezed(data.shape) not in (_squeezed(self.shape), _squeezed([self.features])):
            raise ValueError(
                f"the model takes rows of shape {tuple(self.shape)}, but those of {data.name} have {data.shape}"
                + (": for one row, pass x[None]" if [len(data), *data.shape] == self.shape else "")
            )
        data.survey  # noqa: B018 (it refuses infinite values)
        if not self.pixels:
            return self
        white = white_in_use(data, self.scale[0], self.from_integers, self.image_shape is not None)
        return self if white == self.scale[0] else replace(self, scale=[white])

    def scaler(self, device: torch.device) -> Callable[[Tensor], Batch]:
        """The map from the user's units to the model's, on a device."""
        dtype = torch.get_default_dtype()
        if self.pixels:
            return lambda raw: Batch(raw.to(dtype) if self.scale == [1.0] else raw.to(dtype) / self.scale[0])
        center, divisor = (torch.tensor(v, dtype=torch.float64, device=device) for v in (self.center, self._divisor))
        return lambda raw: Batch((raw - center).div_(divisor).clamp_(-_STANDARD_MAX, _STANDARD_MAX).to(dtype))

    def encode(self, raw: np.ndarray, device: torch.device) -> tuple[Batch, np.ndarray]:
        """Rows as the model sees them, and what each one's log density gains in the user's units."""
        x = self.scaler(device)(as_tensor(raw).to(device))
        if self.pixels:
            return x, np.zeros(len(raw))  # Pixels are scored in [0, 1], whatever their range in the file.
        return x, np.where(np.isnan(raw), 0.0, -np.log(self._divisor)).sum(1)

    def decode(self, scaled: Tensor, drawn: bool = False, named: bool = False) -> np.ndarray:
        """The user's values. If the cells were `drawn`, this may draw too. `named` forbids placeholders."""
        values = scaled.cpu().numpy()
        return values * np.float32(self.scale[0]) if self.pixels else values * self.scale + self.center

    def snap(self, position: int, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        """The scores of the values that a column of drawn ones decodes to, and the widths of their intervals."""
        return scores, None

    def in_column_order(self, cells: np.ndarray) -> np.ndarray:
        """Figures that the model gave for its cells, in the order of the data's."""
        return cells

    def calibrated(self, quantiles: Tensor) -> "Schema":
        """The schema for a trained model whose `scored_columns` have these quantiles."""
        return self

    def least_surprise(self, raw: np.ndarray) -> np.ndarray:
        """The surprise that each cell deserves whatever the model says, because its column cannot take it."""
        return np.zeros(raw.shape)

    def marginal_surprise(self, raw: np.ndarray) -> np.ndarray | None:
        """−log of the chance of each value or one further out, if the columns have fitted margins."""
        return None

    def log_units(self, raw: np.ndarray) -> np.ndarray:
        """What turns each row's log probability into a log mass, which does not depend on the columns' units."""
        return np.zeros(len(raw))

    def pattern_range(self, raw: np.ndarray, limits: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor | None:
        """The cells' bounds for the anomaly score. A model whose density can be trusted in the tails needs none."""
        cells = self.encode(raw, torch.device("cpu"))[0].cells.nan_to_num(0.0)
        return cells.new_tensor([[0.0], [1.0]]).repeat(1, self.features) if self.pixels else torch.stack(limits(cells))

    def log_margins(self, batch: Batch) -> Tensor | float:
        """The log density that the fitted margins, if there are any, give a row's numbers as independent."""
        return 0.0

    def as_numbers(self, raw: np.ndarray) -> Tensor:
        """Rows as float64 in the user's units, but with pixels from 0 to 1."""
        return as_tensor(raw).double() / (self.white or 1)

    def as_images(self, rows: Tensor) -> Tensor:
        """Flat rows as (rows, channels, height, width)."""
        assert self.image_shape
        height, width, channels, channels_first = self.image_shape
        if channels_first:
            return rows.reshape(-1, channels, height, width)
        return rows.reshape(-1, height, width, channels).permute(0, 3, 1, 2)

    @property
    def _divisor(self) -> list[float]:
        return [scale or 1.0 for scale in self.scale]


def image_shape(shape: tuple[int, ...] | list[int]) -> ImageShape | None:
    """How rows of this shape are laid out as images, if they can be."""
    if len(shape) == 2:
        return ImageShape(shape[0], shape[1], 1, False)
    if len(shape) == 3 and shape[0] <= 4 < shape[2]:
        return ImageShape(shape[1], shape[2], shape[0], True)
    return ImageShape(shape[0], shape[1], shape[2], False) if len(shape) == 3 else None


def is_picture(shape: tuple[int, ...] | list[int]) -> bool:
    """Whether rows of this shape are large enough to be taken for images without being told."""
    image = image_shape(shape)
    return image is not None and min(image.height, image.width) >= _PICTURE_MIN_SIDE


def holds_pictures(data: Dataset, insisted: bool) -> bool:
    """Whether to take the rows for images. Unless the user has `insisted`, channels over time are not."""
    return is_picture(data.shape) and (insisted or data.from_images or not is_series(data))


def as_tensor(raw: np.ndarray, copy: bool = True) -> Tensor:
    """The values in a dtype that torch has, whatever the byte order, strides or write flag."""
    dtype = np.uint8 if raw.dtype.str[1:] in ("u1", "b1") else np.result_type(raw.dtype, np.float32).str[1:]
    return torch.from_numpy(raw.astype("f8" if dtype == "f16" else dtype, order="C", copy=copy))


def _squeezed(shape: tuple[int, ...] | list[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _fitting_rows(data: Dataset, rows: np.ndarray) -> np.ndarray:
    return np.sort(data.by_weight(rows, 3)[: max(64, _FIT_CELLS // data.values.shape[1])])


def fitting_columns(data: Dataset, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each column's observed values, with their rows' units, in a bounded sample of these rows."""
    sample = _fitting_rows(data, rows)
    for index, column in enumerate(np.asfortranarray(data.values[sample], float).T):
        own = sample
        if len(column) < len(rows) and not np.fmax.reduce(column) > np.fmin.reduce(column):
            # The sample may have missed rare values.
            column, own = np.asarray(data.values[:, index], float)[rows], rows
        yield column[(seen := ~np.isnan(column))], data.units[own[seen]]


def _spread(column: np.ndarray) -> tuple[float, float]:
    """A column's median, and its standard deviation with the wildest values pulled in."""
    if not len(column):  # Its only values fell among the validation rows.
        return 0.0, 1.0
    column = np.sort(column)
    median = float(np.median(column))
    cut = min(math.ceil(len(column) * _WINSOR_PERCENT / 100), (len(column) - 1) // 2)
    for offsets in (column.clip(column[cut], column[-1 - cut]) - median, column - median):
        if peak := np.abs(offsets).max():
            return median, float(peak * (offsets / peak).std())
    return median, 0.0
