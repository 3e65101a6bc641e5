"""The networks of a table whose columns each have a kind. Both carry an extreme row through, undamped."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..networks import mlp

_CORE = 4.0  # Within about the root of this, z is not rescaled.
_CONTEXT = 32
_LOG_GAIN_MAX, _LOG_SCALE_MIN = 12.0, -20.0


class _WithSkip(nn.Module):
    """An MLP plus a linear map. With no hidden layer, the linear map alone."""

    def __init__(self, sizes: Sequence[int], bias: bool) -> None:
        super().__init__()
        self.layers = mlp(sizes, bias)
        self.skip = nn.Linear(sizes[0], sizes[-1], bias=False) if len(sizes) > 2 else None

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs) if self.skip is None else self.layers(inputs) + self.skip(inputs)


class _CellReader(nn.Module):
    """Turns cells into scores, flags for those that are missing, and one-hot classes."""

    starts: Tensor

    def __init__(self, numbers: int, class_counts: Sequence[int]) -> None:
        super().__init__()
        self.numbers, self.classes, self.width = numbers, sum(class_counts), 2 * numbers + sum(class_counts)
        counts = torch.tensor(class_counts, dtype=torch.long)
        self.register_buffer("starts", counts.cumsum(0) - counts, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        missing, filled = x.isnan().to(x.dtype), x.nan_to_num(0.0)
        blocks = [filled[..., : self.numbers] / 2, missing[..., : self.numbers]]
        if self.classes:
            columns = slice(self.numbers, self.numbers + len(self.starts))
            empty = x.new_zeros(*x.shape[:-1], self.classes)
            blocks.append(empty.scatter(-1, filled[..., columns].long() + self.starts, 1 - missing[..., columns]))
        return torch.cat(blocks, -1)


class ColumnEncoder(nn.Module):
    """Reads scores, which of them are missing, and classes.

    One more output multiplies the posterior's location and scale. Scores grow as the logarithm of a heavy-tailed
    z, so without it the posterior could not follow a row into the tail.
    """

    reads_nan = marks_missing = True

    def __init__(
        self, numbers: int, class_counts: Sequence[int], hidden: Sequence[int], dim: int, outputs: int, bias: bool
    ) -> None:
        super().__init__()
        self.reader, self.dim = _CellReader(numbers, class_counts), dim
        self.network = _WithSkip([self.reader.width, *hidden, outputs + 1], bias)
        self.scales = min(dim, outputs - dim)
        self.others = outputs - dim - self.scales

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.network(self.reader(x))
        loc, raw_scale, rest, gain = outputs.split([self.dim, self.scales, self.others, 1], -1)
        gain = gain.clamp(-_LOG_GAIN_MAX, _LOG_GAIN_MAX).exp()
        scale = softplus((raw_scale - 1).clamp(min=_LOG_SCALE_MIN)) * gain
        # Families take the softplus of their scales, so this is its inverse.
        return torch.cat([loc * gain, scale + (-(-scale).expm1()).log(), *([rest * gain] if rest.size(-1) else [])], -1)


class ColumnDecoder(nn.Module):
    """Reads z's direction and size apart, and multiplies the locations by the size.

    The noise grows with a learned power of it. Both are what a multivariate t does, so the prior's df sets how
    often the columns are extreme together, where a plain MLP would flatten the prior's tails.
    """

    def __init__(self, dim: int, hidden: Sequence[int], numbers: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.numbers = numbers
        self.network = _WithSkip([dim + 1, *hidden, outputs], bias)
        self.power = nn.Parameter(torch.ones(numbers))

    def forward(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        direction, size = direction_and_size(z)
        outputs = self.network(direction if context is None else torch.cat([direction, context], -1))
        loc, log_scale, logits = outputs.tensor_split([self.numbers, 2 * self.numbers], -1)
        return torch.cat([loc * size, torch.addcmul(log_scale, self.power, size.log()), logits], -1)


class ConditionalDecoder(ColumnDecoder):
    """Also reads the inputs. They shift the outputs by themselves, and choose what z's direction means."""

    def __init__(
        self, dim: int, hidden: Sequence[int], numbers: int, class_counts: Sequence[int], outputs: int, bias: bool
    ) -> None:
        super().__init__(dim + _CONTEXT, hidden, numbers, outputs, bias)
        self.reader = _CellReader(numbers, class_counts)
        self.context = _WithSkip([self.reader.width, *hidden[:1], _CONTEXT], bias)
        self.shift = nn.Linear(_CONTEXT, outputs, bias=False)

    def forward(self, z: Tensor, inputs: Tensor) -> Tensor:  # type: ignore[override]
        context = self.context(self.reader(inputs))
        return super().forward(z, context.expand(*z.shape[:-1], -1)) + self.shift(context)


def direction_and_size(z: Tensor) -> tuple[Tensor, Tensor]:
    """z as a bounded vector with one more element, and its size, which is about 1 for an ordinary z."""
    size = ((_CORE + (z * z).sum(-1, keepdim=True)) / (_CORE + z.size(-1))).sqrt()
    shrink = size.reciprocal()
    return torch.cat([z * shrink, shrink - 1], -1), size
