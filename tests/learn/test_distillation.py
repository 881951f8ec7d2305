"""With a teacher that knows the true latents, distillation finds the true model."""

import numpy as np
import pytest

import sumprod as sp
from sumprod.learn import distill, distill_hmm
from sumprod.learn.parameters.distillation import cluster

PIXELS = [sp.Binary(f"p{i}") for i in range(8)]
SQUARES = [["p0", "p1", "p4", "p5"], ["p2", "p3", "p6", "p7"]]


def embedded(labels, rng):
    return 1000 + 10 * np.eye(3)[labels] + 0.1 * rng.normal(size=(*np.shape(labels), 3))


def test_clusters_are_found_and_may_outnumber_the_points():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=9000)
    assert len(set(zip(labels, cluster(embedded(labels, rng), 3), strict=True))) == 3
    found = cluster([[0], [0], [5]], 8)
    assert found[0] == found[1] != found[2]


def test_patches_learn_the_teachers_latents():
    rng = np.random.default_rng(0)
    left = rng.integers(3, size=600)
    latents, patterns = [left, (left + 1) % 3], np.array([[0, 0, 1, 1], [1, 0, 1, 0], [1, 1, 1, 1]])
    images = np.concatenate([patterns[own].reshape(-1, 2, 2) for own in latents], axis=2).reshape(-1, 8)
    start = sp.structures.einsum(PIXELS, "quad-tree", units=3, shape=(2, 4))
    model = distill(start, images, SQUARES, (embedded(own, rng) for own in latents), epochs=25, pseudocount=1e-3)
    assert model.variables == start.variables
    assert model.log_prob(images).mean() == pytest.approx(-np.log(3), abs=0.02)


def test_an_hmm_is_counted_from_clusters():
    rng = np.random.default_rng(0)
    states, tokens = [[0, 1, 1], [], [2, 0]], [[0, 1, 2], [], [3, np.nan]]
    model = distill_hmm(tokens, [embedded(np.array(own, int), rng) for own in states], 3, 4, pseudocount=1e-9)
    # Sequences start in state 0 or 2, and no transition from 1 to 2 is counted across their boundary.
    np.testing.assert_allclose(np.exp(model.log_prob([[3, 0, 1, 2], [0, 1, 3]])), [0.125, 0], atol=1e-6)


def test_embeddings_that_do_not_fit_are_refused():
    start, images = sp.structures.einsum(PIXELS, "quad-tree", units=2, shape=(2, 4)), np.zeros((5, 8))
    for embeddings, message in [
        (np.zeros((1, 5, 2)), "Expected 2 matrices"),
        (None, "Expected 2 matrices"),
        ([1, 2], "Expected 2 matrices"),
        (np.zeros((2, 4, 2)), "each of 5 rows"),
        (np.full((2, 5, 2), np.nan), "finite"),
    ]:
        with pytest.raises(sp.InputError, match=message):
            distill(start, images, SQUARES, embeddings)
    with pytest.raises(sp.InputError, match="row 0 has 2 tokens but 3 embeddings"):
        distill_hmm([[0, 1]], np.zeros((1, 3, 2)), 2, 2)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_clusters_do_not_depend_on_the_scale_of_the_embeddings(scale):
    points = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_array_equal(cluster(points * scale, 4), cluster(points, 4))
