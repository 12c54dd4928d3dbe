"""Pictures of fitted models."""

from learnpool.plotting.pooling_maps import PoolingMapDisplay

__all__ = ["PoolingMapDisplay"]
