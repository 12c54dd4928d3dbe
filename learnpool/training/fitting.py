"""The one function that fits a model to a store of codes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from learnpool import tuning
from learnpool._utils.progress import Monitor
from learnpool.backends import Array, spans, to_numpy
from learnpool.layers import Chain, Layer, Linear, Site, front, shapes
from learnpool.layers.mixing import with_gains
from learnpool.training.data import Job, TrainingSet
from learnpool.training.final import fill_features, fit_final
from learnpool.training.groups import Trained, learn_layers
from learnpool.training.objective import Objective
from learnpool.training.recipe import Recipe
from learnpool.training.shared import learn_shared
from learnpool.training.targets import Calibration

_MEAN_MAP_IMAGES = 512


class Fitted(NamedTuple):
    """A model, and what its training showed."""

    layers: tuple[Layer, ...]
    temperature: float
    mean_map: Array
    losses: Array
    validation_losses: Array


def _fit_once(
    job: Job, recipe: Recipe, data: TrainingSet, search: bool, refit: bool
) -> tuple[Trained, Linear, Array]:
    """Return the layers up to the scaling, the classifier, and the validation images' scores."""
    backend, budget, monitor = job
    trained, n = Trained(recipe.layers, np.empty(0), np.empty(0)), len(data.rows)
    gains = np.ones(1, np.float32)
    if recipe.n_shared_steps:
        with monitor.stage("shared maps", recipe.n_shared_steps) as advance:
            layers, gains, losses = learn_shared(backend, recipe, data, advance)
        layers, gains = with_gains(layers, gains)
        trained = Trained(layers, losses, np.empty(0))
        if recipe.doubts_shared_maps and not len(losses):
            recipe = replace(recipe, trains=True)
    if recipe.trains:
        trained = learn_layers(job, replace(recipe, layers=trained.layers), data)
    elif recipe.depth:  # Another model's mixing layers need only the scale of these codes.
        (objective := Objective(backend, data, recipe, 1)).observe()
        trained = trained._replace(layers=tuple(stage.export() for stage in objective.kept))
    # Rounded weights would shift a nearly constant feature by many of its deviations.
    pooler = Chain(trained.layers, Site(backend, data.store.map_shape))
    n_features = recipe.n_features * recipe.n_channel_splits
    with budget.table((n, n_features), np.float32) as table:
        with monitor.stage("pooling", n) as advance:
            scaling = fill_features(backend, data, pooler, recipe.root, gains, table, advance)
        with monitor.stage("classifier"):
            alpha = recipe.penalty(n_features, data.n_train, data.targets, at_end=True)
            # Layers that were trained on an image would flatter its error when it is left out.
            honest = refit and not (search or (recipe.depth and recipe.trains))
            tuned = None
            if recipe.final_alpha == "auto" and honest and n <= tuning.MOST_IMAGES_TO_LEAVE_OUT:
                tuned = data.targets.tuned_linear(lambda: to_numpy(table.read(slice(0, n))), alpha)
            if tuned:
                final = tuned, np.empty((0, data.n_outputs))
            else:
                loss = data.targets.loss(backend, recipe.label_smoothing, recipe.loss)
                final = fit_final(backend, table, data, loss, alpha, recipe.seed, search, refit)
    return trained._replace(layers=(*trained.layers, scaling)), *final


def held_out_scores(job: Job, recipe: Recipe, data: TrainingSet) -> Array:
    """Return the validation images' scores, from a model that has not seen them in any way."""
    quiet = job._replace(monitor=Monitor(job.backend, verbose=0))
    return _fit_once(quiet, replace(recipe, early_stopping=False), data, False, refit=False)[2]


def _are_enough(errors: Array) -> bool:
    """Tell whether held-out images give their accuracy closely, however many tags one misses."""
    n = len(errors)
    return n >= tuning.FEWEST_JUDGED and (errors > 0).std() <= tuning.JUDGED_ERROR * n**0.5


def _calibration(job: Job, recipe: Recipe, data: TrainingSet, scores: Array) -> Calibration:
    """Calibrate on the validation images and, while they are too few, on folds of the others.

    Each fold is trained anew, because no layer may have seen the images that judge it.
    """
    judged, n, growths = np.arange(data.n_train, len(data.rows)), len(data.rows), []
    for held in data.splitter(recipe.seed + 1).folds(tuning.N_CALIBRATION_FOLDS):
        if _are_enough(data.targets[judged].errors(scores)) or n < tuning.FEWEST_TO_CALIBRATE:
            break
        held[data.n_train :] = False
        if held.any():
            growths.append(n / (n - held.sum()))
            more = held_out_scores(job, recipe, data.take(~held, held))
            scores, judged = np.concatenate([scores, more]), np.append(judged, np.flatnonzero(held))
    growth = float(np.mean(growths or 1))
    return data.targets[judged].calibration(scores, growth) if len(judged) else Calibration()


def _mean_map(job: Job, data: TrainingSet, layers: tuple[Layer, ...]) -> Array:
    """Return the mean (rows, cols, channels) of what these layers give, over a sample."""
    backend, store, n = job.backend, data.store, min(data.n_train, _MEAN_MAP_IMAGES)
    chain = Chain(layers, Site(backend, store.map_shape))
    batches = store.batches(backend, data.rows[:n], spans(n, store.block_size(backend) // 4))
    total = sum(chain(codes).values().sum(axis=0) for codes in batches)
    return to_numpy(total / n).reshape(shapes(layers, store.map_shape)[-1])


def fit_model(job: Job, recipe: Recipe, data: TrainingSet) -> Fitted:
    """Train the layers, solve for the final classifier on all images, and calibrate it."""
    stops, automatic = recipe.trains and recipe.early_stopping, recipe.final_alpha == "auto"
    calibrates = (stops or automatic) if recipe.calibrate == "auto" else recipe.calibrate
    # A mixing layer gains more from the validation images than its classifier's penalty does.
    search = automatic and (recipe.early_stopping or not recipe.depth) and data.can_choose
    uneven = data.targets.evenness < tuning.EVEN_ENOUGH
    search = search and (uneven or data.n_validation >= tuning.FEWEST_TO_SEARCH)
    recipe = replace(recipe, early_stopping=stops and data.can_choose)
    if not (search or recipe.early_stopping):
        data = data.with_validation(tuning.JUDGED_IMAGES if calibrates else 0, recipe.seed)
    needs = recipe.needs(job.backend, len(data.rows), data.store.map_shape, data.n_outputs)
    with job.budget.work_space(needs.work):
        (layers, *curves), linear, scores = _fit_once(job, recipe, data, search, refit=True)
        mean_map, calibration = _mean_map(job, data, front(layers)), Calibration()
        if calibrates:
            with job.monitor.stage("calibrating"):
                n_passes = len(curves[0]) if recipe.early_stopping else recipe.max_iter
                settled = replace(recipe, max_iter=n_passes, final_alpha=linear.alpha)
                calibration = _calibration(job, settled, data, scores)
    temperature, intercept = calibration.temperature, calibration(linear.intercept)
    linear = Linear(linear.coef / temperature, intercept.astype(np.float32), linear.alpha)
    return Fitted((*layers, linear), temperature, mean_map, *curves)
