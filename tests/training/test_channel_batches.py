import os
import pickle
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted_maps

from learnpool import LearnedPoolingClassifier
from learnpool.training import Penalty
from learnpool.training.groups import GroupTask, channel_groups

X, y = planted_maps(800, channels=11)


def fit(maps=X, **settings):
    defaults = {"channel_batch_size": 4, "max_iter": 6, "random_state": 0}
    return LearnedPoolingClassifier(**defaults | settings).fit(maps, y)


@pytest.mark.parametrize(("n_channels", "size"), [(11, 4), (12, 4), (3, 40), (41, 40), (5, 1)])
def test_each_split_holds_every_channel_once(n_channels, size):
    splits = channel_groups(n_channels, size, 3, seed=0)
    assert splits.shape[2] <= size
    for split in splits:
        assert_array_equal(np.sort(split[split >= 0]), np.arange(n_channels))


def test_a_group_ignores_the_other_groups_channels(monkeypatch):
    # Maps are ordered by their content, and the two fits must draw the same batches.
    monkeypatch.setattr(
        "learnpool.estimators.samples.content_keys", lambda X: np.zeros(len(X), "u8")
    )
    changed = np.concatenate([X[::-1, ..., :4], X[..., 4:]], axis=3)
    first, second = fit().pooling_weights_, fit(changed).pooling_weights_
    assert_array_equal(first[..., 4:], second[..., 4:])
    assert not np.array_equal(first[..., :4], second[..., :4])


def test_redundant_batches_add_regions_in_the_channels_own_places(device):
    model = fit(n_channel_splits=2, max_iter=15, device=device)
    assert model.pooling_weights_.shape == (8, 8, 8, 11)
    assert not np.array_equal(model.pooling_weights_[:4], model.pooling_weights_[4:])
    for regions in np.split(model.pooling_weights_, 2):
        alone = fit(init_regions=regions, freeze_regions=True)
        assert alone.score(*planted_maps(500, channels=11, seed=1)) > 0.9


def test_groups_in_one_launch_equal_groups_one_by_one(cupy):
    together, apart = (
        fit(n_channel_splits=2, max_iter=12, device=device) for device in ("cuda", "cpu")
    )
    assert_allclose(together.pooling_weights_, apart.pooling_weights_, atol=0.02)
    assert_allclose(together.loss_curve_, apart.loss_curve_, atol=1e-3)


def test_a_task_carries_only_its_own_channels(monkeypatch):
    sizes, call = [], GroupTask.__call__
    monkeypatch.setattr(
        GroupTask, "__call__", lambda task: sizes.append(len(pickle.dumps(task))) or call(task)
    )
    fit(calibrate=False)
    assert len(sizes) == 3
    assert max(sizes) < 1.05 * X[..., :4].nbytes


@dataclass(frozen=True)
class Witness(Penalty):
    """Adds nothing, but notes the process that trains and, if asked, kills the first one midway."""

    folder: Path
    kill: bool = False

    def __call__(self, xp, weights):
        with (self.folder / str(os.getpid())).open("ab") as steps:
            steps.write(b".")
            if self.kill and steps.tell() == 20 and not (self.folder / "killed").exists():
                (self.folder / "killed").touch()
                os._exit(1)
        return 0.0, xp.zeros_like(weights)


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize("kill", [False, True])
def test_a_dask_cluster_gives_the_serial_result(client, tmp_path, kill):
    serial = fit(n_channel_splits=2, n_jobs=1, calibrate=not kill)
    with joblib.parallel_config(backend="dask"):
        spread = fit(n_channel_splits=2, penalties=[Witness(tmp_path, kill)], calibrate=not kill)
    processes = {path.name for path in tmp_path.iterdir()}
    assert ("killed" in processes) == kill
    assert len(processes - {"killed"}) >= 2
    assert str(os.getpid()) not in processes
    assert_array_equal(spread.pooling_weights_, serial.pooling_weights_)
    assert_array_equal(spread.coef_, serial.coef_)


def test_threads_and_processes_give_the_serial_result(tmp_path):
    serial = fit(n_jobs=1)
    assert_array_equal(fit(n_jobs=2).coef_, serial.coef_)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(fit(penalties=[Witness(tmp_path)]).coef_, serial.coef_)
    assert str(os.getpid()) not in {path.name for path in tmp_path.iterdir()}
