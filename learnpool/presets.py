"""The models of ``learnpool run``. Their settings were chosen on validation images."""

import os

from learnpool.augmentation import Augmentation
from learnpool.defaults import default_encoder
from learnpool.encoding import ObjectBank, PatchEncoder
from learnpool.image_classifier import ImageClassifier
from learnpool.training import LearnedPoolingClassifier
from learnpool.validation import check_choice

_SPORTS_SIZE = (224, 288)


def _digits(name: str) -> ImageClassifier:
    encoder = PatchEncoder({"fast": 32, "best": 200, "paper": 1600}[name], patch_size=3, prepool=1)
    return ImageClassifier(
        encoder, LearnedPoolingClassifier(channel_batch_size=40 if name == "paper" else None)
    )


def _cifar(name: str) -> ImageClassifier:
    if name == "paper":
        return ImageClassifier(PatchEncoder(1600), LearnedPoolingClassifier(channel_batch_size=40))
    classifier = LearnedPoolingClassifier(n_mixed_channels=256, max_iter=12)
    return ImageClassifier(PatchEncoder(256), classifier, augment=Augmentation(mirror=True))


def _sports(name: str, detectors: str | os.PathLike[str]) -> ImageClassifier:
    if name == "paper":
        return ImageClassifier(ObjectBank(detectors), LearnedPoolingClassifier(pooling="max"))
    encoder = default_encoder((*_SPORTS_SIZE, 3))
    return ImageClassifier(
        encoder, LearnedPoolingClassifier(), augment="mirror", image_size=_SPORTS_SIZE
    )


def preset(
    dataset: str, name: str = "fast", *, detectors: str | os.PathLike[str] = "object-bank"
) -> ImageClassifier:
    """Return the unfitted model that ``learnpool run dataset --preset name`` fits.

    Only the "paper" preset of "uiuc-sports" reads Object Bank's ``detectors``.
    """
    check_choice("dataset", dataset, ("digits", "cifar10", "cifar100", "uiuc-sports"))
    check_choice("name", name, ("fast", "best", "paper"))
    if dataset == "uiuc-sports":
        return _sports(name, detectors)
    return _digits(name) if dataset == "digits" else _cifar(name)
