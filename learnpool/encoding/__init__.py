"""From images to maps of codes."""

from learnpool.encoding.dictionaries import OMP1, Dictionary, KMeans, RandomPatches, SparseCoding
from learnpool.encoding.encodings import OMP, Encoding, Hard, Lasso, SoftThreshold, Triangle
from learnpool.encoding.patch_encoder import PatchEncoder

__all__ = [
    "OMP",
    "OMP1",
    "Dictionary",
    "Encoding",
    "Hard",
    "KMeans",
    "Lasso",
    "PatchEncoder",
    "RandomPatches",
    "SoftThreshold",
    "SparseCoding",
    "Triangle",
]
