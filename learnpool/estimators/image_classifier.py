"""The estimator from images to classes."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import Default, HasParts
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import check_choice, check_images, draw_seed
from learnpool.backends import Array, Backend, open_backend
from learnpool.datasets.image_files import are_paths
from learnpool.encoding import ObjectBank, PatchEncoder
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import (
    DefaultClassifier,
    DefaultEncoder,
    choose_classifier,
    default_classifiers,
    default_encoder,
)
from learnpool.estimators.filling import Encoded, Source, encode_training_set
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.prediction import ScoringClassifier
from learnpool.estimators.scoring import shared_scores
from learnpool.storage import Budget
from learnpool.storage.caching import cache_folder
from learnpool.training import SGD
from learnpool.training.data import encode_labels
from learnpool.training.splitting import join_groups

_OURS = (PatchEncoder, ObjectBank, LearnedPoolingClassifier)


class ImageClassifier(ScoringClassifier, HasParts):
    """An encoder and a classifier together, for images (n, height, width[, bands]) or paths.

    Maps are streamed into a store of one byte a code, which moves to disk when it must.

    Parameters
    ----------
    encoder : transformer from images to maps, optional
        By default a ``PatchEncoder`` that suits the size of the images.
    classifier : LearnedPoolingClassifier, optional
        By default one that mixes channels from 500 images on, unless a short trial on the
        training images shows plain sum or max regions to be clearly better.
    augment : "mirror", "shift", a list of those, or Augmentation, optional
        Mirroring is wrong for digits, text, and wherever left and right matter.
    class_weight : "balanced" or dict, optional
        For a classifier that has none.
    image_size : "auto", int or (int, int)
        The (height, width) that files are stretched to, or the longer side. "auto" is their median
        size, shrunk to the area of 256x256. Arrays are fitted as they are.
    round_codes : bool
        Keep a code as one byte, not four. Prediction rounds as training did.
    memory : path or joblib.Memory, optional
        Keep codes there, for fits and predictions that differ only in the classifier.
        ``random_state=None`` then counts as 0.
    memory_budget : int or str, optional
        Bytes, or a size such as "3GB", for the codes, the pooled features and the work space. By
        default 70% of what the process may still use. The images themselves come on top.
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
    """

    def __init__(
        self,
        encoder: Any = None,
        classifier: LearnedPoolingClassifier | None = None,
        *,
        augment: str | Sequence[str] | Augmentation | None = None,
        class_weight: str | dict[Any, float] | None = None,
        image_size: str | int | tuple[int, int] = "auto",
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
        self.round_codes = round_codes
        self.memory = memory
        self.memory_budget = memory_budget
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    _parts: ClassVar = {
        "encoder": lambda part: DefaultEncoder() if part is None else part,
        "classifier": lambda part: DefaultClassifier() if part is None else part,
        "augment": Augmentation.of,
    }

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Fit the encoder, encode the images, and fit the classifier.

        Images of one of the ``groups`` (n,), and copies, stay on one side of every inner split.
        """
        with self.encode(X, y, groups) as encoded:
            return self.fit_encoded(encoded)

    def _classifiers(self, labels: Array) -> list[LearnedPoolingClassifier]:
        """Return copies of the given classifier, or of the defaults to choose from."""
        given = self._parts["classifier"](self.classifier)
        if not isinstance(given, LearnedPoolingClassifier | Default):
            raise ValueError(
                f"classifier must be a LearnedPoolingClassifier, got {self.classifier!r}. For "
                "another, use a Pipeline of PatchEncoder, FixedPooling and that classifier."
            )
        automatic = isinstance(given, Default)
        classifiers = default_classifiers(labels, **vars(given)) if automatic else [clone(given)]
        for classifier in classifiers:
            classifier.class_weight = classifier.class_weight or self.class_weight
        return classifiers

    def _configured(self, part: Any, seed: int) -> Any:
        """Return a clone of a part, with this model's seed and settings where it has none."""
        part = clone(part)
        for key, value in part.get_params().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                part.set_params(**{key: seed})
        if isinstance(part, _OURS):
            for name, unset in (("device", "auto"), ("n_jobs", None), ("verbose", 0)):
                # Object Bank is called block by block, and would draw a bar for each.
                silent = name == "verbose" and isinstance(part, ObjectBank)
                if getattr(part, name) == unset and not silent:
                    setattr(part, name, getattr(self, name))
        return part

    def _setting(self, name: str, unset: Any) -> Any:
        """Return this model's ``device``, ``n_jobs`` or ``verbose``, or else that of a part."""
        parts = [p for p in (self.classifier, self.encoder) if isinstance(p, (*_OURS, Default))]
        values = (getattr(owner, name, unset) for owner in (self, *parts))
        return next((value for value in values if value != unset), unset)

    @contextmanager
    def open(self) -> Iterator[tuple[Backend, Monitor]]:
        """Yield the back end and the progress display for one call."""
        with open_backend(
            self._setting("device", "auto"), self._setting("n_jobs", None)
        ) as backend:
            yield backend, Monitor(backend, self._setting("verbose", 0))

    @contextmanager
    def encode(
        self, X: Any, y: Any, groups: Any = None, also_for: Sequence["ImageClassifier"] = ()
    ) -> Iterator[Encoded]:
        """Fit the encoder on the training split alone, and yield all images' codes in a store.

        The store leaves room for this model's classifier, and for those of ``also_for``.
        """
        check_choice("round_codes", self.round_codes, (True, False))
        augmentation, cache = Augmentation.of(self.augment), cache_folder(self.memory)
        X = X if isinstance(X, Source) or are_paths(X) else check_images(X, as_given=True)
        classes, labels = encode_labels(y, len(X))
        classifiers = [c for model in (self, *also_for) for c in model._classifiers(labels)]
        varies = augmentation != Augmentation()
        if varies and not all(isinstance(c.solver, SGD) or c.solver == "sgd" for c in classifiers):
            raise ValueError("augment changes the images in every pass, which needs solver='sgd'.")
        if varies and isinstance(self.encoder, ObjectBank) and are_paths(X):
            raise ValueError("With ObjectBank, augment needs the photographs as one array.")
        # Fits can share a cache only if they draw the same split and dictionary.
        seed = draw_seed(0 if cache and self.random_state is None else self.random_state)
        with ExitStack() as stack:
            backend, monitor = stack.enter_context(self.open())
            source = Source.learn(backend, monitor, X, self.encoder, self.image_size)
            # Whoever read a source has spoken of it.
            if source is not X and (conflicts := source.conflicts(classes[labels])):
                warnings.warn(conflicts, stacklevel=4)
            chosen = self._parts["encoder"](self.encoder)
            if isinstance(chosen, Default):
                chosen = default_encoder(source.shape, **vars(chosen))
            yield encode_training_set(
                stack,
                Encoded(
                    backend,
                    Budget(backend, self.memory_budget),
                    monitor,
                    self._configured(chosen, seed),
                    source,
                    classes,
                    seed,
                ),
                labels,
                join_groups(source.copies, groups),
                classifiers,
                augmentation,
                np.uint8 if self.round_codes else np.float32,
                cache,
            )

    def fit_encoded(self, encoded: Encoded) -> Self:
        """Fit the classifier on the result of ``encode``."""
        data = encoded.data
        chosen = choose_classifier(encoded, self._classifiers(data.labels))
        classifier = self._configured(chosen, encoded.seed)
        seed = draw_seed(classifier.random_state)
        classifier.fit_codes(
            encoded.backend, encoded.budget, encoded.monitor, data, encoded.classes, seed
        )
        self.encoder_, self.classifier_ = copy.copy(encoded.encoder), classifier
        self.classes_, self.averages_mirrors_ = encoded.classes, bool(data.variations.mirror)
        self.image_shape_, self.image_format_ = encoded.source.shape, encoded.source.format
        self.n_features_in_ = self.image_shape_[0] if self.image_shape_ else None
        return self

    @classmethod
    def of_object_bank(cls, bank: ObjectBank, classifier: LearnedPoolingClassifier) -> Self:
        """Join a fitted Object Bank to a classifier that was fitted on its maps."""
        model = cls(clone(bank), clone(classifier), round_codes=False)
        model.encoder_, model.classifier_, model.classes_ = bank, classifier, classifier.classes_
        model.image_shape_, model.image_format_, model.averages_mirrors_ = (), None, False
        return model

    def class_scores(self, X: Any) -> Array:
        check_is_fitted(self)
        (scores,), _ = shared_scores([self], X)
        return scores

    def check_state(self) -> None:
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
