"""Encoders and decoders. All take and give flat rows, under any leading dimensions."""

from .columns import ColumnDecoder, ColumnEncoder
from .conv import ConvDecoder, ConvEncoder
from .dense import TableEncoder, mlp

__all__ = ["ColumnDecoder", "ColumnEncoder", "ConvDecoder", "ConvEncoder", "TableEncoder", "mlp"]
