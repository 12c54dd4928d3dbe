"""From images to maps of codes."""

from learnpool.encoding.combinations import EncoderStack, EncoderUnion
from learnpool.encoding.descriptors import DAISY, HOG, Gradients
from learnpool.encoding.dictionaries import OMP1, Dictionary, KMeans, RandomPatches, SparseCoding
from learnpool.encoding.encodings import (
    OMP,
    Encoding,
    Hard,
    Lasso,
    Rectified,
    SoftThreshold,
    Triangle,
)
from learnpool.encoding.networks import NetworkEncoder
from learnpool.encoding.object_bank import ObjectBank
from learnpool.encoding.patch_encoder import PatchEncoder

__all__ = [
    "DAISY",
    "HOG",
    "OMP",
    "OMP1",
    "Dictionary",
    "EncoderStack",
    "EncoderUnion",
    "Encoding",
    "Gradients",
    "Hard",
    "KMeans",
    "Lasso",
    "NetworkEncoder",
    "ObjectBank",
    "PatchEncoder",
    "RandomPatches",
    "Rectified",
    "SoftThreshold",
    "SparseCoding",
    "Triangle",
]
