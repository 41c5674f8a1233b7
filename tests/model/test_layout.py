import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats

from modeling_reg import RegConfig

LAYOUT = RegConfig().layout


def test_the_papers_formulas_on_a_known_case():
    weights = np.concatenate([np.full(196, 3.0), np.full(5, 39.2), np.full(196, 1.0)])
    shares = LAYOUT.shares(weights)
    assert shares == pytest.approx([0.6, 0.2, 0.2])
    assert LAYOUT.shares_norm(shares) == pytest.approx(np.array([3, 39.2, 1]) / 43.2)
    assert LAYOUT.delta(shares) == pytest.approx(0.5)


@given(arrays(float, (2, 397), elements=floats(1e-3, 1)))
def test_shares_sum_to_one_for_arrays_and_tensors_alike(weights):
    shares = LAYOUT.shares(weights)
    assert shares.sum(-1) == pytest.approx(1)
    assert shares[:, 1] == pytest.approx(weights[:, 196:201].sum(-1) / weights.sum(-1))
    assert LAYOUT.shares(torch.from_numpy(weights)).numpy() == pytest.approx(shares)


def test_nothing_visible_gives_zero_shares_and_no_delta():
    shares = LAYOUT.shares(np.zeros(397))
    assert not shares.any()
    assert np.isnan(LAYOUT.delta(shares))


def test_delta_is_undefined_without_a_context():
    assert np.isnan(RegConfig(partitions=["target", "location"]).layout.delta([0.5, 0.5]))
