from dataclasses import dataclass

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import sparse_encode

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder, load, save
from learnpool.backends import to_numpy
from learnpool.encoding import OMP, OMP1, Encoding, Lasso, SoftThreshold, SparseCoding
from learnpool.encoding.dictionaries import DICTIONARIES
from learnpool.encoding.encodings import ENCODINGS

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 13, 16, 3), np.uint8)


def by_sign(codes, threshold=0):
    return np.hstack([codes - threshold, -codes - threshold]).clip(0)


@dataclass(frozen=True)
class Energy(Encoding):
    def encode(self, xp, patches, products, atoms):
        return products * products / (1 + xp.abs(patches).mean(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("encoding", "formula"),
    [
        ("hard", lambda x, d: np.eye(len(d))[((x[:, None] - d) ** 2).sum(2).argmin(1)]),
        ("threshold", lambda x, d: by_sign(x @ d.T, 0.25)),
        (OMP(4), lambda x, d: by_sign(sparse_encode(x, d, algorithm="omp", n_nonzero_coefs=4))),
        (Lasso(tolerance=1e-5), lambda x, d: by_sign(sparse_encode(x, d, alpha=0.5))),
        (Energy(), lambda x, d: (x @ d.T) ** 2 / (1 + abs(x).mean(1, keepdims=True))),
    ],
)
def test_codes_match_their_formulas(device, encoding, formula):
    encoder = PatchEncoder(37, encoding=encoding, device=device, random_state=0).fit(IMAGES)
    white = reference.white_patches(encoder, IMAGES[:2])
    codes = formula(white.reshape(-1, 108), encoder.components_.astype(float))
    expected = reference.prepool(codes.reshape(*white.shape[:3], -1), (3, 4))
    assert expected.max() > 1
    assert_allclose(encoder.transform(IMAGES[:2]), expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("dictionary", DICTIONARIES)
def test_any_pair_learns_digits_and_survives_flat_images(digits, tmp_path, dictionary, encoding):
    encoder = PatchEncoder(
        12, patch_size=3, prepool=1, n_patches=3000, dictionary=dictionary, encoding=encoding
    )
    model = ImageClassifier(encoder, LearnedPoolingClassifier(calibrate=False), random_state=0)
    save(model.fit(digits[0][:500], digits[1][:500]), tmp_path / "model")
    assert load(tmp_path / "model").score(*digits[2:]) > 0.8
    assert np.isfinite(encoder.fit_transform(np.ones((2, 5, 5)))).all()


@pytest.mark.parametrize("dictionary", [OMP1(30), SparseCoding(n_iter=8)])
def test_planted_atoms_are_recovered(backend, dictionary):
    rng = np.random.default_rng(0)
    planted = np.linalg.qr(rng.normal(size=(20, 6)))[0].T
    patches = planted[rng.integers(0, 6, 2000)] * rng.normal(0, 4, (2000, 1)) + rng.normal(
        0, 0.1, (2000, 20)
    )
    atoms = to_numpy(dictionary.learn(backend, backend.asarray(patches, np.float32), 12, rng))
    assert_allclose(np.linalg.norm(atoms, axis=1), 1, rtol=1e-5)
    assert abs(planted @ atoms.T).max(1).min() > 0.99


@pytest.mark.parametrize("encoding", [OMP(50), Lasso(1e-3, 1e-5)])
def test_sparse_codes_of_repeated_unscaled_and_empty_atoms_rebuild_the_patch(backend, encoding):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(8, 4)) * rng.uniform(0.2, 3, (8, 1))
    atoms, patches = np.vstack([atoms, atoms[:2], np.zeros(4)]), rng.normal(size=(30, 4))
    products, gram = (backend.asarray(a @ atoms.T, np.float32) for a in (patches, atoms))
    assert_allclose(to_numpy(encoding.solve(backend, products, gram)) @ atoms, patches, atol=0.02)


def test_a_user_can_supply_atoms():
    atoms = np.random.default_rng(0).normal(size=(7, 6, 6, 3)).astype(np.float32)
    encoder = PatchEncoder(dictionary=atoms, encoding="threshold").fit(IMAGES)
    assert_array_equal(encoder.components_, atoms.reshape(7, -1))
    assert encoder.transform(IMAGES).shape == (6, 3, 4, 14)
    with pytest.raises(ValueError, match="108 values"):
        PatchEncoder(dictionary=atoms[:, 1:]).fit(IMAGES)


def test_mistakes_in_an_encoding_are_named():
    class Doubled(Encoding):
        def encode(self, xp, patches, products, atoms):
            return xp.concatenate([products, products], axis=1)

    class Undefined(Encoding):
        def encode(self, xp, patches, products, atoms):
            return products * np.nan

    with pytest.raises(ValueError, match="channels_per_atom"):
        PatchEncoder(4, encoding=Doubled()).fit_transform(IMAGES)
    with pytest.raises(ValueError, match="not finite"):
        ImageClassifier(PatchEncoder(4, encoding=Undefined())).fit(IMAGES, [0, 1] * 3)
    with pytest.raises(ValueError, match="threshold"):
        SoftThreshold(-1)
