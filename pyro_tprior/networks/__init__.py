"""Encoders and decoders. All take and give flat rows, under any leading dimensions."""

from .conv import ConvDecoder, ConvEncoder
from .dense import TableEncoder, mlp

__all__ = ["ConvDecoder", "ConvEncoder", "TableEncoder", "mlp"]
