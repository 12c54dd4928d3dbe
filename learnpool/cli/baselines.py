"""What ``run`` and ``fit`` share: the fixed regions to compare with, and how they print."""

from typing import Any

from rich.console import Console

from learnpool.estimators.image_model import ImageModel

LEARNED = "Learned regions"
MOST_IMAGES_TO_RETRAIN = 10_000
"""Each baseline trains the mixing layers again, which past this takes longer than users expect."""

_TITLES = {
    "soft": "Fixed soft 2x2",
    "quadrants": "Quadrants",
    "pyramid": "Spatial pyramid",
    "whole": "Whole image",
}


def fixed_baselines(*layouts: str, calibrates: bool = True) -> dict[str, Any]:
    """Return the changes that put each layout in the place of a classifier's learned regions."""
    # A temperature would change no prediction.
    frozen = {"freeze_regions": True} | ({"calibrate": False} if calibrates else {})
    return {_TITLES[layout]: frozen | {"init_regions": layout} for layout in layouts}


def console() -> Console:
    """Return standard output, on which users' text is never read as markup."""
    return Console(markup=False, highlight=False, emoji=False)


def quiet(model: ImageModel) -> ImageModel:
    """Return the model, without the progress bars that it had while it was fitted."""
    for estimator in (model, model.encoder_, model._head_):
        estimator.verbose = 0
    return model
