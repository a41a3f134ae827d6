"""PyTorch over coordinatord. Importing this registers the backend "coord" and the init_method "coord://".

docs/pytorch.md and docs/elastic.md are the manual.
"""

from ._backend import group
from ._elastic import Elastic
from ._loader import ReaderLoader

__all__ = ["Elastic", "ReaderLoader", "group"]
