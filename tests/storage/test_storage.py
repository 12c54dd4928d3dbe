import errno
import os
import shutil
import tracemalloc

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import FunctionTransformer

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.backends import open_backend, to_numpy
from learnpool.estimators.pooling_model import needs_of
from learnpool.storage import CodeScale, budget
from learnpool.storage.codes import CodeReader
from learnpool.storage.tables import FileTable
from learnpool.training.solvers.sgd import Descent
from learnpool.training.targets import Classes


def round_trip(backend, scale, maps):
    levels = to_numpy(CodeReader(backend, scale).compact(maps))
    return scale.floor + scale.span * (levels / 255) ** 2


@pytest.mark.parametrize("offset", [0, -3, 1000])
def test_bytes_keep_signed_and_offset_maps(backend, offset):
    maps = np.random.default_rng(0).normal(offset, 1, (200, 5, 5, 3)).astype(np.float32)
    assert_allclose(round_trip(backend, CodeScale.learn(maps[:100], True), maps), maps, atol=0.06)


@pytest.mark.parametrize("outlier", [1e9, -1e9])
def test_an_outlier_does_not_coarsen_the_other_codes(backend, outlier):
    maps = np.random.default_rng(0).random((100, 5, 5, 2), np.float32)
    maps[0, 0, 0] = outlier
    assert_allclose(round_trip(backend, CodeScale.learn(maps, True), maps)[1:], maps[1:], atol=0.03)


def test_a_channel_that_the_sample_missed_keeps_its_codes_and_zeros(backend):
    maps = np.random.default_rng(0).normal(size=(100, 5, 5, 2)).clip(0).astype(np.float32) * 40
    restored = round_trip(backend, CodeScale.learn(maps * np.float32([1, 0]), True), maps)
    assert_allclose(restored, maps, atol=1)
    assert_array_equal(restored[maps == 0], 0)


@pytest.mark.parametrize(
    ("size", "expected"), [("3GB", 3e9), ("1.5 MiB", 1.5 * 2**20), ("2g", 2e9), (4e6, 4e6)]
)
def test_sizes(size, expected):
    assert budget.parse_size(size) == expected


@pytest.mark.parametrize("size", ["lots", -1, 0, "0GB", float("nan")])
def test_bad_sizes(size):
    with pytest.raises(ValueError, match="memory_budget"):
        budget.parse_size(size)


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/jobs/7", "jobs/memory.max"),
        ("4:cpu:/x\n3:memory:/docker/7", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_is_found(tmp_path, membership, file):
    for name, text in [
        ("proc/self/cgroup", membership),
        (f"sys/fs/cgroup/{file}", "4096\n"),
        ("sys/fs/cgroup/jobs/7/memory.max", "max\n"),
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(budget._cgroup_limits(tmp_path)) == [4096]


def test_a_file_table_reads_any_rows():
    rows, table = (
        np.arange(60, dtype=np.float32).reshape(10, 2, 3),
        FileTable((10, 2, 3), np.float32),
    )
    table.write(4, rows[4:])
    table.write(0, rows[:4])
    assert_array_equal(table.read(np.array([7, 8, 9, 0, 3, 4])), rows[[7, 8, 9, 0, 3, 4]])
    assert_array_equal(table.read(slice(2, 5)), rows[2:5])
    table.close()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Return a function that counts the files held open in the scratch folder."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    opened, open_file = [], FileTable.__init__

    def recording(table, *args):
        open_file(table, *args)
        opened.append(table._file)

    monkeypatch.setattr(FileTable, "__init__", recording)
    yield opened
    assert all(file.closed for file in opened)
    assert not list(tmp_path.iterdir())


def tight_model(digits, spare, **settings):
    """Return a model whose budget leaves ``spare`` bytes beside the work space."""
    classifier = LearnedPoolingClassifier(max_iter=3, **settings)
    with open_backend("cpu", 1) as backend:
        work = needs_of(classifier, backend, (6, 6, 16), Classes.of(digits[1], 1200)).work
    encoder = PatchEncoder(16, patch_size=3, prepool=1)
    return ImageClassifier(encoder, classifier, memory_budget=work + spare, random_state=0)


@pytest.mark.parametrize(
    ("spare", "n_files", "settings"),
    [(0, 3, {}), (400_000, 1, {}), (600_000, 1, {"channel_batch_size": 3})],
)
def test_disk_gives_the_same_model_as_memory(digits, scratch, spare, n_files, settings):
    expected = tight_model(digits, 10**9, **settings).fit(*digits[:2]).classifier_
    assert not scratch
    actual = tight_model(digits, spare, **settings).fit(*digits[:2]).classifier_
    assert len(scratch) == n_files
    assert_array_equal(actual.pooling_weights_, expected.pooling_weights_)
    assert_array_equal(actual.coef_, expected.coef_)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_files_go_after_an_interruption(digits, scratch, monkeypatch, error):
    def interrupt(*_):
        raise error

    monkeypatch.setattr(Descent, "run_pass", interrupt)
    with pytest.raises(error):
        tight_model(digits, 0).fit(*digits[:2])
    assert [file.closed for file in scratch] == [True]


def test_a_full_disk_is_refused_before_any_work(digits, scratch, monkeypatch):
    monkeypatch.delattr(PatchEncoder, "fit_images")
    usage = shutil.disk_usage(".")._replace(free=800_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"needs 1\.0 MB of disk.*0\.8 MB free.*TMPDIR"):
        tight_model(digits, 0).fit(*digits[:2])


def test_a_quota_is_found_before_any_work(digits, scratch, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.delattr(PatchEncoder, "fit_images")
    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with pytest.raises(OSError, match="TMPDIR"):
        tight_model(digits, 0).fit(*digits[:2])


def test_a_budget_below_the_work_space_is_refused(digits):
    with pytest.raises(MemoryError, match=r"MB of work space.*memory_budget"):
        tight_model(digits, -1).fit(*digits[:2])


def test_the_default_budget_leaves_memory_free():
    with open_backend("cpu", 1) as backend:
        assert 0 < budget.Budget(backend).free < 0.8 * psutil.virtual_memory().available


def test_memory_stays_within_the_budget(scratch):
    rng = np.random.default_rng(0)
    X, y = rng.random((40_000, 8, 8), np.float32), rng.integers(0, 3, 40_000)
    widen = FunctionTransformer(lambda X: X[..., None] ** np.linspace(1, 3, 128, dtype=np.float32))
    classifier = LearnedPoolingClassifier(max_iter=1, alpha=1.0)
    model = ImageClassifier(widen, classifier, memory_budget="200MB")
    tracemalloc.start()
    try:
        model.fit(X, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(scratch) == 2
    assert peak < 200e6
