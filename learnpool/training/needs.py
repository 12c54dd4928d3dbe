"""The memory that training takes besides the codes."""

from learnpool.backends import Backend
from learnpool.layers import mixing
from learnpool.layers.pooler import Pooler
from learnpool.storage import Needs
from learnpool.training import final, objective
from learnpool.training.solvers import lbfgs, sgd


def estimate_needs(
    backend: Backend,
    n_images: int,
    map_shape: tuple[int, ...],
    start: Pooler,
    n_splits: int,
    n_classes: int,
) -> Needs:
    """Return an upper estimate. Regions and the final classifier are not trained at one time."""
    rows, cols, n_channels = map_shape
    n_features = n_splits * start.n_features

    def covariance(sample_size: int, rank: int) -> int:
        # QR copies its input, and works in float64.
        return min(n_images, sample_size) + 8 * min(rank, n_features, n_images)

    sample = min(n_images, objective.SAMPLE_SIZE)
    joint = 3 * sample + covariance(sample, sgd.RANK) + 8 * rows * cols + 8 * n_classes
    history = (2 * lbfgs.MEMORY + final.N_TASKS + 12) * n_classes
    linear = covariance(final.SAMPLE_SIZE, final.RANK) + history + rows * cols
    blocks = min(4 * n_images * rows * cols * n_channels, max(backend.block_bytes, 1 << 25))
    indices = 8 * n_images * (8 + n_classes // 4)
    work = 4 * n_features * max(joint, linear) + 4 * blocks + indices
    if start.window or start.mixer:
        # A batch's maps after each stage, in float32, and their gradients.
        work += 12 * min(n_images, sgd.LARGEST_BATCH) * start.regions[0].size
    if start.mixer:
        n_inputs, n_mixed = start.mixer.weights.shape
        stacked = min(n_images, sgd.LARGEST_BATCH) * rows * cols
        work += 4 * n_inputs * (mixing.SAMPLED_POSITIONS + stacked + 8 * n_inputs + 16 * n_mixed)
    return Needs(features=4 * n_images * n_features, work=work)
