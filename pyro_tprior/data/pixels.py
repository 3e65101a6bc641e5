"""The value that stands for white. Training settles it, and after that only a dtype can change it."""

import numpy as np

from .dataset import Dataset, chunks

DIMMEST_BYTE = 32  # Values that all stay below this are not pixels out of 255.
_TWELVE_BITS, _SIXTEEN_BITS = 4095.0, 65535.0
_MAX_SERIES_CHANNELS = 32


def is_deep(data: Dataset) -> bool:
    """Whether the values are unsigned integers of 16 bits."""
    return data.values.dtype.str[1:] == "u2"


def white_in_training(data: Dataset) -> float:
    low, high, *_ = data.survey
    if is_deep(data) and (high > 255 or data.from_images):
        return _TWELVE_BITS if high <= _TWELVE_BITS else _SIXTEEN_BITS  # Many cameras fill only 12 bits of the 16.
    if low < 0 or high > 255:
        raise ValueError(
            f"pixels and the Bernoulli likelihood need values from 0 to 1, from 0 to 255 or in uint16, "
            f"but those of {data.name} run from {low:g} to {high:g}"
        )
    return 255.0 if high > 1 else 1.0


def white_in_use(data: Dataset, trained: float, from_integers: bool | None, is_image: bool) -> float:
    """For a model whose white was `trained`. Floats run up to 1 if it was trained on integers, and else up to that.

    Rows that can only be on the larger scale are taken too. A row never gets another scale from the company that it
    is in: such a batch is refused.
    """
    (low, high, *_), dtype = data.survey, data.values.dtype
    if from_integers is None:  # Its training data may have been floats on the larger scale.
        from_integers = trained == 1 or high <= 1
    if dtype == np.uint8 and is_image and not (trained == 1 and from_integers):
        return 255.0
    if is_deep(data) and data.from_images and trained <= 255:
        return _SIXTEEN_BITS
    white = 1.0 if dtype.kind == "b" or (dtype.kind == "f" and from_integers) else trained
    if low >= 0 and high <= white:
        return white
    larger = max(trained, 255.0)
    if low >= 0 and white == 1 and high <= larger and _exceed_1(data) and (trained > 1 or high >= DIMMEST_BYTE):
        return larger
    value = low if low < 0 else high
    start, chunk = next((start, chunk) for start, chunk in chunks(data.values) if (chunk == value).any())
    row, column = np.argwhere(chunk == value)[0]
    raise ValueError(
        f"{data.name}, row {start + row + 1}, column {data.column_name(column)}: the value is {value:g}, but the "
        f"model takes {dtype} values from 0 to {white:g}"
        + (f". If these run from 0 to {larger:g}, divide them by that" if white == 1 and is_image and low >= 0 else "")
    )


def is_series(data: Dataset) -> bool:
    """Whether rows look like a few channels over time: long and narrow, or smooth only along their length."""
    if len(data.shape) != 2 or data.shape[1] >= min(data.shape[0], _MAX_SERIES_CHANNELS):
        return False
    if data.shape[0] > 2 * data.shape[1]:
        return True
    rows = data.spaced_rows().reshape(-1, *data.shape).astype(float)
    along, across = (np.nan_to_num(np.abs(np.diff(rows, axis=axis))).mean() for axis in (1, 2))
    return bool(across > 3 * along)


def _exceed_1(data: Dataset) -> bool:
    """Whether every row that is not black has a value above 1, and these are too many to be strays."""
    for _, chunk in chunks(data.values):
        if (((brightest := np.fmax.reduce(chunk, 1)) > 0) & (brightest <= 1)).any():
            return False
    sample = data.spaced_rows()
    return bool(2 * np.count_nonzero(sample > 1) >= np.count_nonzero(sample > 0))
