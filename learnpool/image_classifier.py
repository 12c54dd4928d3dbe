"""The estimator from images to classes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from learnpool.backends import Array, Backend, open_backend, to_numpy
from learnpool.encoding import PatchEncoder
from learnpool.progress import Monitor
from learnpool.storage import Budget, Needs
from learnpool.storage.codes import CodeReader
from learnpool.streaming import MapStream
from learnpool.training import LearnedPoolingClassifier
from learnpool.training.data import TrainingSet, encode_labels, split
from learnpool.training.prediction import ScoringClassifier
from learnpool.validation import check_choice, check_images, check_same_shape, draw_seed


def default_encoder(image_shape: tuple[int, ...]) -> PatchEncoder:
    """Return an encoder that gives maps of about 9x9, or as many positions as a tiny image has."""
    shorter = min(image_shape[:2])
    patch_size = 6 if shorter >= 20 else 4 if shorter >= 12 else 3 if shorter >= 5 else 2
    stride = int(np.clip(shorter // 64, 1, patch_size // 2))
    positions = [max(1, (side - patch_size) // stride + 1) for side in image_shape[:2]]
    if max(positions) <= 30:
        prepool = max(1, round(max(positions) / 9))
        return PatchEncoder(patch_size=patch_size, prepool=prepool)
    rows, cols = (min(9, n) for n in positions)
    return PatchEncoder(patch_size=patch_size, stride=stride, grid_shape=(rows, cols))


@dataclass
class Encoded:
    """An encoded training set, ready for any number of classifiers."""

    backend: Backend
    budget: Budget
    monitor: Monitor
    encoder: Any
    image_shape: tuple[int, ...]
    data: TrainingSet
    classes: Array
    seed: int


class ImageClassifier(ScoringClassifier, BaseEstimator):
    """An encoder and a classifier together, for images (n, height, width[, bands]).

    Maps are streamed into a store of one byte a code, which moves to disk when it must.

    Parameters
    ----------
    encoder : transformer from images to maps, optional
        By default a ``PatchEncoder`` that suits the size of the images.
    classifier : LearnedPoolingClassifier, optional
    round_codes : bool
        Keep a code as one byte, not four. Prediction rounds as training did.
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
        (height, width, bands).
    """

    def __init__(
        self,
        encoder: Any = None,
        classifier: LearnedPoolingClassifier | None = None,
        *,
        round_codes: bool = True,
        memory_budget: int | str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.round_codes = round_codes
        self.memory_budget = memory_budget
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``classifier__alpha`` and the like also work on a part left as None."""
        for name, default in (("encoder", PatchEncoder), ("classifier", LearnedPoolingClassifier)):
            nested = any(key.startswith(f"{name}__") for key in params)
            if nested and params.get(name, getattr(self, name)) is None:
                params[name] = default()
        super().set_params(**params)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the encoder, encode the images, and fit the classifier."""
        with self.encode(X, y) as encoded:
            return self.fit_encoded(encoded)

    def _classifier(self) -> LearnedPoolingClassifier:
        if self.classifier is not None and not isinstance(
            self.classifier, LearnedPoolingClassifier
        ):
            raise ValueError(
                f"classifier must be a LearnedPoolingClassifier, got {self.classifier!r}. For "
                "another, use a Pipeline of PatchEncoder, FixedPooling and that classifier."
            )
        return LearnedPoolingClassifier() if self.classifier is None else self.classifier

    def _configured(self, part: Any, seed: int) -> Any:
        """Return a clone of a part, with this model's seed and settings where it has none."""
        part = clone(part)
        for key, value in part.get_params().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                part.set_params(**{key: seed})
        if isinstance(part, PatchEncoder | LearnedPoolingClassifier):
            for name, unset in (("device", "auto"), ("n_jobs", None), ("verbose", 0)):
                if getattr(part, name) == unset:
                    setattr(part, name, getattr(self, name))
        return part

    def _setting(self, name: str, unset: Any) -> Any:
        """Return this model's ``device``, ``n_jobs`` or ``verbose``, or else that of a part."""
        ours = PatchEncoder | LearnedPoolingClassifier
        parts = [part for part in (self.classifier, self.encoder) if isinstance(part, ours)]
        return next((getattr(e, name) for e in (self, *parts) if getattr(e, name) != unset), unset)

    @contextmanager
    def open(self) -> Iterator[tuple[Backend, Monitor]]:
        """Yield the back end and the progress display for one call."""
        with open_backend(
            self._setting("device", "auto"), self._setting("n_jobs", None)
        ) as backend:
            yield backend, Monitor(backend, self._setting("verbose", 0))

    @contextmanager
    def encode(
        self, X: Any, y: Any, also_for: Sequence["ImageClassifier"] = ()
    ) -> Iterator[Encoded]:
        """Fit the encoder on the training split alone, and yield all images' codes in a store.

        The store leaves room for this model's classifier, and for those of ``also_for``.
        """
        given = check_images(X, as_given=True)
        images = given[..., None] if given.ndim == 3 else given
        classes, labels = encode_labels(y, len(images))
        check_choice("round_codes", self.round_codes, (True, False))
        classifiers = [model._classifier() for model in (self, *also_for)]
        seed = draw_seed(self.random_state)
        order, n_train = split(labels, seed)
        chosen = default_encoder(images.shape[1:]) if self.encoder is None else self.encoder
        encoder, ours = self._configured(chosen, seed), type(chosen) is PatchEncoder
        with ExitStack() as stack:
            backend, monitor = stack.enter_context(self.open())
            budget = Budget(backend, self.memory_budget)

            def reserve(map_shape: tuple[int, ...]) -> Any:
                plans = [c.plan(backend, map_shape, classes, labels) for c in classifiers]
                needs = Needs(*map(max, zip(*plans, strict=True)))
                dtype = np.uint8 if self.round_codes else np.float32
                return stack.enter_context(budget.table((len(images), *map_shape), dtype, needs))

            # Where the size of the maps is known, a job that cannot fit is refused before any work.
            table = reserve(encoder.map_shape(images.shape[1:])) if ours else None
            train = np.sort(order[:n_train])
            with monitor.stage("dictionary"):
                if ours:
                    encoder.fit_images(backend, images, train)
                else:
                    encoder.fit(given[train], classes[labels[train]])
            with monitor.stage("encoding", len(images)) as advance:
                stream = MapStream(backend, encoder, images if ours else given)
                store = stream.fill(table or reserve(stream.map_shape), order, n_train, advance)
            data = TrainingSet(store, np.arange(len(order)), labels[order], n_train)
            yield Encoded(backend, budget, monitor, encoder, images.shape[1:], data, classes, seed)

    def fit_encoded(self, encoded: Encoded) -> Self:
        """Fit the classifier on the result of ``encode``."""
        classifier = self._configured(self._classifier(), encoded.seed)
        seed = draw_seed(classifier.random_state)
        classifier.fit_codes(
            encoded.backend, encoded.budget, encoded.monitor, encoded.data, encoded.classes, seed
        )
        self.encoder_, self.classifier_ = copy.copy(encoded.encoder), classifier
        self.classes_, self.image_shape_ = encoded.classes, tuple(encoded.image_shape)
        self.n_features_in_ = self.image_shape_[0]
        return self

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        (scores,), _ = shared_scores([self], X)
        return scores

    def check_state(self) -> None:
        """Refuse fitted parts that do not fit one another."""
        shapes = (self.encoder_.image_shape_, self.encoder_.map_shape_)
        if shapes != (self.image_shape_, self.classifier_.pooling_weights_.shape[1:]):
            raise ValueError("ImageClassifier's encoder and classifier do not fit one another.")
        if not np.array_equal(self.classes_, self.classifier_.classes_):
            raise ValueError("ImageClassifier's classes are not those of its classifier.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


def shared_scores(
    models: Sequence[ImageClassifier], X: Any
) -> tuple[list[Array], dict[str, float]]:
    """Return the scores of models that were fitted on one ``encode``, and the seconds it took."""
    first = models[0]
    if type(first.encoder_) is PatchEncoder:
        images = first.encoder_.check_input(X)
    else:
        images = check_images(X, as_given=True)
        check_same_shape(check_images(images), first.image_shape_, first, "images")
    with first.open() as (backend, monitor):
        reader = CodeReader(backend, first.classifier_.code_scale_)
        scorers = [model.classifier_.scorer(backend) for model in models]
        with monitor.stage("predicting", len(images)) as advance:

            def score(_: slice, maps: Array) -> list[Array]:
                codes = reader.codes(reader.compact(maps))
                advance(len(maps))
                return [scorer(codes) for scorer in scorers]

            blocks = MapStream(backend, first.encoder_, images).map(score, np.arange(len(images)))
            scores = [
                to_numpy(backend.xp.concatenate(parts)) for parts in zip(*blocks, strict=True)
            ]
    return scores, monitor.seconds
