"""The models of ``learnpool run``. Their settings were chosen on validation images."""

import os

from learnpool import tuning
from learnpool._utils.validation import check_choice
from learnpool.encoding import ObjectBank, PatchEncoder
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.training import SGD

_SPORTS_SIZE = (224, 288)


def _digits(name: str) -> ImageClassifier:
    encoder = PatchEncoder({"fast": 32, "best": 200, "paper": 1600}[name], patch_size=3, prepool=1)
    return ImageClassifier(
        encoder, LearnedPoolingClassifier(channel_batch_size=40 if name == "paper" else None)
    )


def _cifar_paper(dataset: str) -> ImageClassifier:
    classifier = LearnedPoolingClassifier(channel_batch_size=40)
    if dataset == "cifar100":
        # Smoothing is shared by ten times as many classes. It shrinks the loss, so alpha follows.
        classifier.set_params(
            label_smoothing=0.7, alpha=5e-5, final_alpha="auto", solver=SGD(learning_rate=2)
        )
    return ImageClassifier(PatchEncoder(1600), classifier)


def _cifar(name: str) -> ImageClassifier:
    classifier = LearnedPoolingClassifier(early_stopping=False, share_maps=False, **tuning.DEEP)
    n_atoms, augment = 122, Augmentation(mirror=True, n_views="auto", zoom=0.2, mask=0.3)
    if name == "best":
        classifier.set_params(n_mixed_channels=(128, 256, 512), max_iter=44)
        n_atoms, augment = 250, Augmentation(mirror=True, n_views=14, zoom=0.25, mask=0.45)
    # With six channels of brightness, the channels fill whole vectors.
    encoder = PatchEncoder(
        n_atoms, patch_size=4, grid_shape=8, brightness_levels=2, n_patches=100_000
    )
    return ImageClassifier(encoder, classifier, augment=augment)


def _sports(name: str, detectors: str | os.PathLike[str]) -> ImageClassifier:
    if name == "paper":
        classifier = LearnedPoolingClassifier(
            pooling="max",
            init_regions="quadrants",
            root=1,
            solver=SGD(learning_rate=15),
            max_iter=8,
            early_stopping=False,
            alpha=0.3,
            calibrate=True,
        )
        return ImageClassifier(ObjectBank(detectors), classifier, round_codes=False)
    n_views, n_mixed = (2, 256) if name == "fast" else (8, 512)
    return ImageClassifier(
        PatchEncoder(400, patch_size=8, stride=2, grid_shape=14, brightness_levels=5),
        LearnedPoolingClassifier(n_mixed_channels=n_mixed, early_stopping=False, share_maps=False),
        augment=Augmentation(mirror=True, n_views=n_views, zoom=0.2),
        image_size=_SPORTS_SIZE,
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
    if dataset == "digits":
        return _digits(name)
    return _cifar_paper(dataset) if name == "paper" else _cifar(name)
