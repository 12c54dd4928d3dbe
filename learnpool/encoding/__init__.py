"""From images to maps of codes."""

from learnpool.encoding.descriptors import DAISY, HOG
from learnpool.encoding.dictionaries import OMP1, Dictionary, KMeans, RandomPatches, SparseCoding
from learnpool.encoding.encodings import OMP, Encoding, Hard, Lasso, SoftThreshold, Triangle
from learnpool.encoding.object_bank import ObjectBank
from learnpool.encoding.patch_encoder import PatchEncoder

__all__ = [
    "DAISY",
    "HOG",
    "OMP",
    "OMP1",
    "Dictionary",
    "Encoding",
    "Hard",
    "KMeans",
    "Lasso",
    "ObjectBank",
    "PatchEncoder",
    "RandomPatches",
    "SoftThreshold",
    "SparseCoding",
    "Triangle",
]
