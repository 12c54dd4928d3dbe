"""Data sets."""

from learnpool.datasets.cifar import fetch_cifar10, fetch_cifar100
from learnpool.datasets.download import get_data_home
from learnpool.datasets.folders import load_image_folder, load_uiuc_sports
from learnpool.datasets.tables import load_image_table

__all__ = [
    "fetch_cifar10",
    "fetch_cifar100",
    "get_data_home",
    "load_image_folder",
    "load_image_table",
    "load_uiuc_sports",
]
