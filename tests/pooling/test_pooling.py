import numpy as np
import pytest
from numpy.testing import assert_allclose

from learnpool import FixedPooling


@pytest.fixture
def maps():
    return np.random.default_rng(0).normal(-2, 1, (5, 8, 12, 3))


@pytest.mark.parametrize("pooling", ["sum", "max"])
@pytest.mark.parametrize(
    ("layout", "sides"), [("whole", [1]), ("grid", [2]), ("pyramid", [1, 2, 4])]
)
def test_hard_layouts_on_signed_maps(device, maps, pooling, layout, sides):
    pool = getattr(np, pooling)
    fitted = FixedPooling(layout, pooling=pooling, device=device).fit(maps)
    lower = maps - 10
    cells = [pool(lower.reshape(5, s, 8 // s, s, 12 // s, 3), (2, 4)).reshape(5, -1) for s in sides]
    assert_allclose(fitted.transform(lower), np.hstack(cells), rtol=1e-5)


@pytest.mark.parametrize("n_regions", [1, 2, 3, 5, 9, 100])
@pytest.mark.parametrize("shape", [(9, 9), (1, 7), (5, 2)])
def test_a_grid_counts_every_position_once(n_regions, shape):
    weights = FixedPooling(n_regions=n_regions).fit(np.ones((1, *shape))).pooling_weights_
    assert len(weights) == n_regions
    assert_allclose(weights.sum(0), 1, rtol=1e-5)


def test_soft_regions_have_a_sigma_of_half_a_cell():
    weights = FixedPooling("soft").fit(np.ones((1, 10, 10))).pooling_weights_[..., 0]
    assert_allclose(weights[1, 2], np.exp(-0.5 * ((np.arange(10) - 7) / 2.5) ** 2), rtol=1e-5)


def test_random_regions_differ_by_channel(maps):
    fitted = FixedPooling("random", n_regions=6, random_state=0).fit(maps)
    weights = fitted.pooling_weights_
    assert (weights.mean(), weights.std(axis=3, ddof=1).mean()) == pytest.approx(
        (0.5, 0.09), abs=0.01
    )
    assert_allclose(
        fitted.transform(maps), np.einsum("nrck,lrck->nlk", maps, weights).reshape(5, -1), rtol=1e-5
    )


def test_a_low_weight_does_not_win_a_maximum_of_negative_codes():
    maps = np.array([[[-1.0, -5.0]], [[-3.0, -9.0]]])
    pooled = FixedPooling(np.array([[[1, 0.01]]]), pooling="max").fit_transform(maps)
    assert_allclose(pooled, [[-1], [-3]])


@pytest.mark.parametrize("layout", ["ring", np.ones((2, 8)), np.full((2, 8, 12), 1.5)])
def test_bad_layouts_are_named(maps, layout):
    with pytest.raises(ValueError, match="layout must"):
        FixedPooling(layout).fit(maps)
