"""The constants that were chosen by experiment, on validation images, each with its reason.

Sizes that suit a processor, and constants of the papers, stand beside the code that they serve.
"""

# ---- Held-out images

VALIDATION_SHARE = 0.1
FEWEST_VALIDATION_IMAGES = 30
"""A choice that is made on fewer is worse than the default."""
LARGEST_VALIDATION_SHARE = 0.21
"""Large groups, or one image of each tiny class, can take more than training can spare."""
JUDGED_IMAGES = 600
"""So many held-out images tell an accuracy with a standard error of at most 0.02."""
N_CALIBRATION_FOLDS = 5
"""A fold's model must be nearly as good as the whole one. Each costs a fit."""
FEWEST_TO_CALIBRATE = 20
"""With fewer images, a temperature is mostly noise."""

# ---- The objective

ALPHA, MIXED_ALPHA = (0.5, 0.5), (4.0, 10.0)
"""Automatic penalties over sqrt(features) / images: in training, and for the final classifier.

Mixed features already fit the training images, so they need more.
"""
ALPHA_STEP, MOST_ALPHA_STEPS = 2.5, 8
"""The validation loss is close to a parabola over three such steps."""
FOURTH_ROOT_CHANNELS, FOURTH_ROOT_CLASSES = 64, 20
"""A fourth root helps from so many unmixed channels, and up to so many jointly trained classes."""
CODE_UNIT = 8.0
"""Pooling functions see codes in about [0, 8], where a tau or a gate's weight of 1 matters."""

# ---- Steps

MOMENTUM, WARM_UP = 0.9, 0.05
"""The rate rises over the first steps, while the preconditioners are still rough."""
GRADIENT_MEMORY = 0.99
"""A step is sized by about the last hundred gradients, so that one odd batch does not matter."""
SMALLEST_BATCH, LARGEST_BATCH, BATCHES_A_PASS = 32, 256, 32
"""Smaller batches are mostly dispatch, and larger ones leave too few steps."""
FEWEST_STEPS, FEWEST_PASSES, MOST_PASSES = 300, 8, 30
"""Regions need so many steps to move, and overfit after so many passes."""
MIXING_REACH = 5.0
"""How far a mixing layer's weights may move, in units of their start, which is only noise."""
STATISTICS_MEMORY = 0.9
"""An inner layer's mean and scale follow the last ten batches, over which it has hardly moved."""


def passes(images_a_feature: float) -> float:
    """More images a feature bear more passes. Fitted on CIFAR-10 at 16, 200 and 1,600 atoms."""
    return float(4.8 * images_a_feature**0.28)


def reach(images_a_feature: float) -> float:
    """How far regions may move: the fewer images, the nearer to their start. Fitted likewise."""
    return float(min(0.11 * images_a_feature**0.5, 1.25))


def blur(images_a_feature: float) -> float:
    """The sigma of their steps, in sides: the fewer images, the smoother. Fitted likewise."""
    return float(min(max(0.4 * images_a_feature**-0.2, 0.11), 0.22))


# ---- Preconditioners

SAMPLE_SIZE, RANK = 2048, 256
"""The images and eigenvectors that stand for the features' covariance. More gain nothing."""
FINAL_SAMPLE_SIZE, FINAL_RANK = 4096, 512
"""The same for the final classifier, whose many iterations repay a better estimate."""
SAMPLED_POSITIONS = 16_384
"""Several times the length of a mixing layer's input, whose covariance they give."""
LEAST_DAMPING = 1e-4
"""Stands in for the penalty's curvature when alpha is 0."""
UNBLURRED = 0.02
"""The share of a gradient's finest detail that survives a blur, so that every map is reachable."""
INPUT_DAMPING, GRADIENT_DAMPING = 0.05, 0.01
"""Shares of the mean eigenvalue, below which a direction of a mixing layer is mostly noise."""
SCATTER_INTERVAL, SCATTER_MEMORY = 8, 0.9
"""The gradients' scatter changes slowly, and costs as much as a step's other preconditioning."""

# ---- The default classifier

FEWEST_IMAGES_TO_MIX, MIXED_CHANNELS = 500, 256
"""Mixing draws level at 300 CIFAR-10 images, and gains two points at 500."""
TRIAL_IMAGES, TRIAL_JUDGED, TRIAL_FOLDS, TRIAL_FEWEST_A_CLASS = 1500, 200, 3, 6
TRIAL_STEPS, TRIAL_PASSES = 60, (6, 30)
"""The trial looks only for large differences, and must cost less than the fit."""
CLEAR_GAIN, LEAST_SHARE_AVOIDED = 2, 0.25
"""A rival must win by so many standard errors, and avoid this share of the mistakes."""
