"""The estimator from maps to classes or tags."""

from collections.abc import Sequence
from typing import Any

from learnpool.estimators.pooling_model import LearnedPooling
from learnpool.estimators.prediction import Classifying
from learnpool.pooling import PoolingFunction, WindowPooling
from learnpool.training import Penalty, Solver


class LearnedPoolingClassifier(Classifying, LearnedPooling):
    """Learn pooling regions for each channel together with a classifier (Malinowski and Fritz).

    Maps ``u`` (n, rows, cols, channels) are pooled as ``a[l, k] = rho_j(W[l, j, k] u[j, k])``, and
    the standardised roots of ``a`` are scored linearly. Training minimises::

        mean softmax loss + alpha/2 |coef|^2 + region_l2/2 |W|^2
            + smoothness/2 (|dW/dx|^2 + |dW/dy|^2),    0 <= W <= 1

    and then solves for the linear classifier to convergence, with the regions fixed.

    Parameters
    ----------
    n_regions : int or (int, int)
        Regions for each channel, or the rows and columns that they start in. They are numbered
        row by row.
    pooling : str or PoolingFunction
        The function rho: "sum", "average", "max", "gated", "ordinal", "learned_norm", "smooth_max",
        "fixed_smooth_max" or "excited_smooth_max". Its parameters train with the regions.
    window_pooling : str, PoolingFunction or WindowPooling, optional
        Such a function as a first stage, by default over windows of 2x2.
    n_mixed_channels : int or tuple of int, optional
        Add ``relu(B v + b)`` at every position, with ``v`` the standardised root of the codes, and
        learn regions for its output. A tuple gives several such layers.
    mixing_window : int or tuple of int
        The side of the square of neighbouring positions whose channels make up ``v``. Layers after
        the first pad their input, and so keep its grid.
    inner_pooling : str, PoolingFunction, WindowPooling, None or a tuple of those
        What lies between two mixing layers. A function pools windows of 2x2.
    smoothness, region_l2 : float
        The penalties above. The default solver keeps regions smooth without them.
    penalties : sequence of Penalty
        Further penalties on ``W``.
    alpha : "auto" or float
        "auto" follows the size of the data, and is tuned on the validation split at the end.
    final_alpha : "auto" or float, optional
        The final classifier's penalty, where it is not ``alpha``.
    root : {"auto", 1, 2, 4}
        The degree of the root of the pooled features. "auto" is 4 for 64 or more unmixed
        channels (with at most 20 classes, fewer images than features, or batches), 1 after several
        mixing layers, and otherwise 2.
    standardize : bool
        Whether features are standardised while regions train. The final classifier's always are.
    loss : {"softmax", "squared_hinge"}
        The loss of the final classifier.
    label_smoothing : float
        The share of each softmax target that is spread over all classes.
    class_weight : "balanced" or dict, optional
        For tags, "balanced" weighs the images with each tag as much as those without it.
    init_regions : str, array (regions, rows, cols[, channels]) or fitted model
        Any layout of ``FixedPooling``, or weights on any grid. A model gives its regions, pooling
        functions and mixing layers, in place of the parameters for those.
    freeze_regions : bool
        Keep ``init_regions`` as they are, with any mixing layers that they bring.
    share_maps : "auto" or bool
        First learn one smooth map for each region, which all channels share. With
        ``max_iter="auto"``, channels then refine it only if there are more images than pooled
        features. "auto" does so up to 5,000 images, from the soft start, without penalties on ``W``
        or channel batches. On fewer than 512 channels it drops maps that gain little, and trains
        each channel's own. Unless it is False or ``alpha`` is given, so few images also weigh
        stretches of 512 or more channels against one another.
    channel_batch_size : int, optional
        Train independent groups of at most this many channels, and join their regions.
    n_channel_splits : int
        Divide the channels into groups this many times. Each split adds ``n_regions`` regions.
    solver : {"sgd", "lbfgs"} or Solver
    max_iter : "auto" or int
        The most passes over the data while regions train.
    early_stopping : bool
        Keep the regions of the best pass on the validation split, a tenth of each class, and stop
        after four passes (L-BFGS: 100) without a better one. Fewer than about 300 images are
        not split.
    calibrate : "auto" or bool
        Divide the scores by a temperature that is fitted on held-out images. Below about 5,400
        images, that trains up to five more models. "auto" does so unless ``alpha`` is a number and
        nothing stops early.
    device, n_jobs, random_state, verbose
        As in ``PatchEncoder``.

    Attributes
    ----------
    layers_ : tuple of Layer
        The model, from codes to scores. The attributes down to ``alpha_`` are views of it.
    pooling_weights_ : ndarray (regions * n_channel_splits, rows, cols, channels)
    shared_maps_ : ndarray (regions * n_channel_splits, rows, cols)
        Their mean over the channels.
    initial_weights_ : ndarray (regions, rows, cols, channels or 1)
        The regions before training.
    pooling_ : PoolingFunction
    window_pooling_ : WindowPooling or None
    mixing_ : Mixing or None
        The first mixing layer. Its ``weights`` are (channels, mixed channels).
    root_ : int
    feature_mean_, feature_scale_ : ndarray (features,)
        Standardise the roots, as ``(root - mean) * scale``.
    coef_, intercept_ : ndarray (classes, features) and (classes,)
    alpha_ : float
        The final penalty.
    temperature_ : float
        What the coefficients were divided by, to calibrate probabilities.
    map_shape_ : tuple
        The rows, columns and channels of the input.
    mean_map_ : ndarray (rows, cols, channels)
        The mean input of the regions, against which evidence is measured.
    code_scale_ : CodeScale
        Brings each channel to about [0, 1] before pooling.
    loss_curve_, validation_loss_curve_ : ndarray (n_iter_,)
        The mean loss of each pass, without penalties. The second is empty without early stopping.
        Where only shared maps train, the first has their loss at each step.
    n_iter_ : int
    classes_ : ndarray (classes,)
        For tags, the names of a data frame's columns, or else their numbers.
    multilabel_ : bool
        Whether ``y`` was a matrix (n, tags) of 0 and 1. Each tag then has a logistic loss.
    """

    def __init__(
        self,
        n_regions: int | tuple[int, int] = 4,
        *,
        pooling: str | PoolingFunction = "sum",
        window_pooling: str | PoolingFunction | WindowPooling | None = None,
        n_mixed_channels: int | Sequence[int] | None = None,
        mixing_window: int | Sequence[int] = 1,
        inner_pooling: Any = "max",
        smoothness: float = 0.0,
        region_l2: float = 0.0,
        penalties: Sequence[Penalty] = (),
        alpha: float | str = "auto",
        final_alpha: float | str | None = None,
        root: int | str = "auto",
        standardize: bool = True,
        loss: str = "softmax",
        label_smoothing: float = 0.1,
        class_weight: str | dict[Any, float] | None = None,
        init_regions: Any = "soft",
        freeze_regions: bool = False,
        share_maps: bool | str = "auto",
        channel_batch_size: int | None = None,
        n_channel_splits: int = 1,
        solver: str | Solver = "sgd",
        max_iter: int | str = "auto",
        early_stopping: bool = True,
        calibrate: bool | str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
