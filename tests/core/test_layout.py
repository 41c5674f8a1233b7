import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats

from modeling_reg import RegConfig
from modeling_reg.attribution.measures import delta, shares_norm
from modeling_reg.core.layout import Grid, Partition, PartitionLayout

LAYOUT = RegConfig().layout


def test_the_papers_formulas_on_a_known_case():
    weights = np.concatenate([np.full(196, 3.0), np.full(5, 39.2), np.full(196, 1.0)])
    shares = LAYOUT.shares(weights)
    assert shares == pytest.approx([0.6, 0.2, 0.2])
    assert shares_norm(shares, LAYOUT.sizes) == pytest.approx(np.array([3, 39.2, 1]) / 43.2)
    assert delta(shares, LAYOUT.names) == pytest.approx(0.5)


@given(arrays(float, (2, 397), elements=floats(1e-3, 1)))
def test_shares_sum_to_one_for_arrays_and_tensors_alike(weights):
    shares = LAYOUT.shares(weights)
    assert shares.sum(-1) == pytest.approx(1)
    assert shares[:, 1] == pytest.approx(weights[:, 196:201].sum(-1) / weights.sum(-1))
    assert LAYOUT.shares(torch.from_numpy(weights)).numpy() == pytest.approx(shares)


def test_nothing_visible_gives_zero_shares_and_no_delta():
    shares = LAYOUT.shares(np.zeros(397))
    assert not shares.any()
    assert np.isnan(delta(shares, LAYOUT.names))


def test_delta_is_undefined_without_a_context():
    assert np.isnan(delta(np.array([0.5, 0.5]), ["target", "location"]))


def test_partitions_may_lie_anywhere_and_leave_positions_out():
    tiles = (Grid(1, 2, (0, 0, 2, 1)), Grid(1, 1, (2, 0, 3, 1)))
    layout = PartitionLayout((Partition("a", [5, 1, 3], tiles), Partition("b", range(0, 3, 2))), 7)
    weights = np.arange(7.0)
    assert layout.shares(weights) == pytest.approx([9 / 11, 2 / 11])
    assert [cells.tolist() for cells in layout["a"].cells(weights)] == [[[5, 1]], [[3]]]


@pytest.mark.parametrize(
    "partitions",
    [
        (Partition("a", [0, 1]), Partition("b", [1])),
        (Partition("a", [0, 3]),),
        (Partition("a", [0, 1], (Grid(1, 3),)),),
    ],
)
def test_a_layout_that_would_count_wrongly_cannot_be_made(partitions):
    with pytest.raises(ValueError, match=r"overlap|more cells"):
        PartitionLayout(partitions, 3)


def test_a_partition_without_tokens_has_no_normalised_share():
    assert shares_norm(np.array([0.5, 0, 0.5]), [1, 0, 3]) == pytest.approx([0.75, 0, 0.25])
