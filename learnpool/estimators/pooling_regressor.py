"""The estimator from maps to numbers."""

from learnpool.estimators.pooling_model import LearnedPooling
from learnpool.estimators.prediction import Regressing


class LearnedPoolingRegressor(Regressing, LearnedPooling):
    """Learn pooling regions for each channel together with a ridge regression.

    It is ``LearnedPoolingClassifier`` for ``y`` of shape (n,) or (n, targets). Each target is
    standardised, and the loss is half the squared error. The parameters and attributes are the
    classifier's, less those of classes and probabilities.

    Attributes
    ----------
    target_mean_, target_scale_ : ndarray () or (targets,)
        ``coef_`` and ``intercept_`` give standardised targets, and these turn them back.
    alpha_ : float
        The final penalty. On a small set each target tunes its own, and this is their geometric
        mean.
    target_names_ : ndarray (targets,)
        The names of a data frame's columns, or else their numbers.
    """
