"""Encoders and decoders. All take and give flat rows, under any leading dimensions."""

from .conv import ConvDecoder, ConvEncoder
from .dense import ScaledEncoder, mlp

__all__ = ["ConvDecoder", "ConvEncoder", "ScaledEncoder", "mlp"]
