"""Data sets."""

from learnpool.datasets.cifar import fetch_cifar10, fetch_cifar100
from learnpool.datasets.download import get_data_home
from learnpool.datasets.folders import load_image_folder, load_uiuc_sports

__all__ = [
    "fetch_cifar10",
    "fetch_cifar100",
    "get_data_home",
    "load_image_folder",
    "load_uiuc_sports",
]
