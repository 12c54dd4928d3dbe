"""From images to maps of codes."""

from learnpool.encoding.dictionaries import Dictionary, KMeans
from learnpool.encoding.encodings import Encoding, Triangle
from learnpool.encoding.patch_encoder import PatchEncoder

__all__ = ["Dictionary", "Encoding", "KMeans", "PatchEncoder", "Triangle"]
