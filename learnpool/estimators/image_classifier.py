"""The estimator from images to classes."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import HasParts
from learnpool._utils.validation import draw_seed
from learnpool.backends import Array
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import DefaultClassifier, DefaultEncoder, candidates
from learnpool.estimators.filling import Encoded, encoded
from learnpool.estimators.inheritance import configured
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier, fit_store
from learnpool.estimators.prediction import ScoringClassifier
from learnpool.estimators.scoring import shared_scores
from learnpool.estimators.trial import choose_classifier
from learnpool.training.variations import Orientations


class ImageClassifier(ScoringClassifier, HasParts):
    """An encoder and a classifier together, for images (n, height, width[, bands]) or paths.

    Maps are streamed into a store of one byte a code, which moves to disk when it must.

    Parameters
    ----------
    encoder : transformer from images to maps, optional
        By default a ``PatchEncoder`` or, from 40 pixels a side, an ``EncoderUnion`` of one for
        gradients and one for pixels.
    classifier : LearnedPoolingClassifier, optional
        By default one that suits the numbers of images, classes and channels, unless a short
        trial on the training images shows sums, maxima or the whole image to be clearly better.
    augment : "mirror", "flip", "turn", "shift", a list of those, or Augmentation, optional
        Mirroring is wrong for digits, text, and wherever left and right matter. Vertical flips and
        quarter turns suit microscopy and aerial images.
    class_weight : "balanced" or dict, optional
        For a classifier that has none.
    image_size : "auto", int or (int, int)
        The (height, width) that files are resized to, or the longer side. "auto" is their median
        size, shrunk to the area of 160x160 for the default encoder, and 256x256 for others. Arrays
        are fitted as they are.
    aspect : {"auto", "stretch", "keep"}
        Whether files are stretched, or keep their shape and are padded with their edges. "auto"
        keeps shapes that vary widely, unless ``image_size`` gives both sides.
    round_codes : bool
        Keep a code as one byte, not four. Prediction rounds as training did.
    memory : path or joblib.Memory, optional
        Keep codes there, for fits and predictions that differ only in the classifier.
        ``random_state=None`` then counts as 0.
    memory_budget : int or str, optional
        Bytes, or a size such as "3GB", for the codes, the pooled features and the work space. By
        default 70% of what the process may still use. Files are streamed within it.
    device, n_jobs, random_state, verbose
        As in ``PatchEncoder``. They pass to each part that leaves its own at the default.

    Attributes
    ----------
    encoder_, classifier_
        The fitted parts.
    classes_ : ndarray (classes,)
    image_shape_ : tuple
        (height, width, bands). Empty where ``ObjectBank`` read files at their own sizes.
    image_format_ : ImageFormat or None
        How files were resized and converted, as later images will be.
    averages_mirrors_ : bool
    orientations_ : tuple of (bool, int)
        The vertical flip and the quarter turns of each view that predictions are averaged over.
    """

    def __init__(
        self,
        encoder: Any = None,
        classifier: LearnedPoolingClassifier | None = None,
        *,
        augment: str | Sequence[str] | Augmentation | None = None,
        class_weight: str | dict[Any, float] | None = None,
        image_size: str | int | tuple[int, int] = "auto",
        aspect: str = "auto",
        round_codes: bool = True,
        memory: Any = None,
        memory_budget: int | str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.augment = augment
        self.class_weight = class_weight
        self.image_size = image_size
        self.aspect = aspect
        self.round_codes = round_codes
        self.memory = memory
        self.memory_budget = memory_budget
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    encoder_: Any
    classifier_: LearnedPoolingClassifier
    image_shape_: tuple[int, ...]
    image_format_: Any
    averages_mirrors_: bool
    orientations_: Orientations
    _parts: ClassVar = {
        "encoder": lambda part: DefaultEncoder() if part is None else part,
        "classifier": lambda part: DefaultClassifier() if part is None else part,
        "augment": Augmentation.of,
    }

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Fit the encoder, encode the images, and fit the classifier.

        Images of one of the ``groups`` (n,), and copies, stay on one side of every inner split.
        """
        with encoded([self], X, y, groups) as codes:
            fit_encoded(self, codes)
        return self

    def _class_scores(self, X: Any) -> Array:
        check_is_fitted(self)
        (scores,), _ = shared_scores([self], X)
        return scores

    def _check_state(self) -> None:
        """Refuse fitted parts that do not fit one another."""
        shapes = {self.image_shape_, getattr(self.encoder_, "image_shape_", self.image_shape_)}
        shapes |= {self.image_format_.shape} if self.image_format_ else set()
        if len(shapes) > 1 or self.encoder_.map_shape_ != self.classifier_.map_shape_:
            raise ValueError("ImageClassifier's encoder and classifier do not fit one another.")
        if not np.array_equal(self.classes_, self.classifier_.classes_):
            raise ValueError("ImageClassifier's classes are not those of its classifier.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


def fit_encoded(model: ImageClassifier, codes: Encoded) -> None:
    """Choose and fit the model's classifier, and set its fitted attributes."""
    job, encoder, source, data, seed = codes
    chosen = choose_classifier(
        job, data, candidates(model, data.targets, data.store.map_shape), seed
    )
    classifier = configured(model, chosen, seed)
    fit_store(classifier, job, data, draw_seed(classifier.random_state))
    model.__dict__.update(
        encoder_=copy.copy(encoder),
        classifier_=classifier,
        classes_=classifier.classes_,
        averages_mirrors_=bool(data.variations.mirror),
        orientations_=data.variations.orientations,
        image_shape_=source.shape,
        image_format_=source.format,
        n_features_in_=source.shape[0] if source.shape else None,
    )
