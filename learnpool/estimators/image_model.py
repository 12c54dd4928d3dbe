"""What every estimator of images does."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import Default, HasParts, is_fitted
from learnpool._utils.validation import draw_seed
from learnpool.backends import Array
from learnpool.encoding.base import ArrayEncoder
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import DefaultEncoder, candidates
from learnpool.estimators.filling import Encoded, encoded
from learnpool.estimators.inheritance import configured
from learnpool.estimators.pooling_model import LearnedPooling, fit_store
from learnpool.estimators.prediction import Predicting
from learnpool.estimators.scoring import image_features, shared_scores
from learnpool.estimators.trial import choose_head
from learnpool.training.variations import Orientations


class ImageModel(ClassNamePrefixFeaturesOutMixin, Predicting, TransformerMixin, HasParts):
    """An encoder and a *head*, which is the classifier or regressor of its maps."""

    encoder: Any
    class_weight: Any = None
    encoder_: Any
    image_shape_: tuple[int, ...]
    image_format_: Any
    averages_mirrors_: bool
    orientations_: Orientations
    _names: Array
    _head_name: ClassVar[str]
    _default_head: ClassVar[type[Default]]

    @property
    def _parts(self) -> dict[str, Any]:  # type: ignore[override]
        return {
            "encoder": lambda part: DefaultEncoder() if part is None else part,
            self._head_name: lambda part: self._default_head() if part is None else part,
            "augment": Augmentation.of,
        }

    @property
    def _head(self) -> Any:
        return getattr(self, self._head_name)

    @property
    def _head_(self) -> LearnedPooling:
        return getattr(self, f"{self._head_name}_")  # type: ignore[no-any-return]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A fitted encoder whose settings change will be fitted again."""
        encoder = params.get("encoder", self.encoder)
        changes = is_fitted(encoder) and any(key.startswith("encoder__") for key in params)
        return super().set_params(**params | ({"encoder": clone(encoder)} if changes else {}))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the encoder, encode the images, and learn the regions and the linear model.

        An image whose ``sample_weight`` (n,) is 0 is left out. Images of one of the ``groups``
        (n,), and copies, stay on one side of every inner split.
        """
        with encoded([self], X, y, groups, sample_weight) as codes:
            fit_encoded(self, codes)
        return self

    def transform(self, X: Any) -> Array:
        """Return the pooled features (n, regions * channels) of the images as they are."""
        check_is_fitted(self)
        return image_features(self, X)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        (scores,), _ = shared_scores([self], X)
        return scores

    @property
    def _n_features_out(self) -> int:
        return self._head_._n_features_out

    def _check_state(self) -> None:
        """Refuse fitted parts that do not fit one another."""
        shapes = {self.image_shape_, getattr(self.encoder_, "image_shape_", self.image_shape_)}
        shapes |= {self.image_format_.shape} if self.image_format_ else set()
        if len(shapes) > 1 or self.encoder_.map_shape_ != self._head_.map_shape_:
            raise ValueError(f"The encoder and the {self._head_name} do not fit one another.")
        if not np.array_equal(self._names, self._head_._names):
            raise ValueError(f"The model's targets are not those of its {self._head_name}.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def fit_encoded(model: ImageModel, codes: Encoded) -> None:
    """Choose and fit the model's head, and set its fitted attributes."""
    job, encoder, source, data, seed, _ = codes
    chosen = choose_head(job, data, candidates(model, data.targets, data.store.map_shape), seed)
    head, encoder = configured(model, chosen, seed), copy.copy(encoder)
    fit_store(head, job, data, draw_seed(head.random_state))
    if isinstance(encoder, ArrayEncoder) and source.format:
        encoder.image_format_ = source.format
    model.__dict__.update(
        {f"{model._head_name}_": head},
        encoder_=encoder,
        averages_mirrors_=bool(data.variations.mirror),
        orientations_=data.variations.orientations,
        image_shape_=source.shape,
        image_format_=source.format or getattr(encoder, "image_format_", None),
        n_features_in_=source.shape[0] if source.shape else None,
        **data.targets.attributes(),
    )
