"""Data sets."""

from learnpool.datasets.cifar import fetch_cifar10, fetch_cifar100
from learnpool.datasets.download import get_data_home

__all__ = ["fetch_cifar10", "fetch_cifar100", "get_data_home"]
