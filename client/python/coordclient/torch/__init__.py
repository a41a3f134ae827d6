"""PyTorch over coordinatord. docs/pytorch.md is the manual."""

from ._elastic import Elastic
from ._loader import ReaderLoader

__all__ = ["Elastic", "ReaderLoader"]
