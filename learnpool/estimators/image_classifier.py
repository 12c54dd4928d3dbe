"""The estimator from images to classes or tags."""

from collections.abc import Sequence
from typing import Any

from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import DefaultClassifier
from learnpool.estimators.image_model import ImageModel
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.prediction import Classifying


class ImageClassifier(Classifying, ImageModel):
    """An encoder and a classifier together, for images (n, height, width[, bands]) or files.

    Files are paths or Pillow images, of any sizes. ``y`` is a class (n,) or tags (n, tags) of 0 and
    1. Maps are streamed into a store of one byte a code, which moves to disk when it must.

    Parameters
    ----------
    encoder : transformer from images to maps, optional
        By default a ``PatchEncoder`` or, from 40 pixels a side, an ``EncoderUnion`` of one for
        gradients and one for pixels. One that is fitted or frozen is used as it is.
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
        size, shrunk to the area of 256x256, or of 160x160 for the default encoder on more than
        1,500 files. Arrays are fitted as they are.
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
    classes_, multilabel_
        Those of the classifier.
    image_shape_ : tuple
        (height, width, bands). Empty where ``ObjectBank`` read files at their own sizes.
    image_format_ : ImageFormat or None
        How files were resized and converted, as later images will be.
    averages_mirrors_ : bool
    orientations_ : tuple of (bool, int)
        The vertical flip and the quarter turns of each view that predictions are averaged over.
    """

    classifier_: LearnedPoolingClassifier
    _head_name, _default_head = "classifier", DefaultClassifier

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
        self._keep(locals())
