import numpy as np
import pytest
from scipy import stats

from modeling_reg.analysis import bootstrap
from modeling_reg.analysis.bootstrap import Bootstrap, estimate, p_value


def test_interval_agrees_with_scipy_when_each_image_has_one_item():
    values = np.random.default_rng(0).normal(size=300)
    ours = estimate(Bootstrap(range(300), resamples=4000).means(range(300), values))
    theirs = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    assert ours == pytest.approx((values.mean(), theirs.low, theirs.high), abs=0.01)


def test_repeating_the_items_of_an_image_does_not_narrow_the_interval():
    images, values = np.arange(40), np.random.default_rng(0).normal(size=40)
    once = estimate(Bootstrap(images).means(images, values))
    repeated = estimate(Bootstrap(images.repeat(9)).means(images.repeat(9), values.repeat(9)))
    assert repeated == pytest.approx(once)


def test_means_equal_averages_under_the_weights_whatever_the_block_size(monkeypatch):
    random = np.random.default_rng(1)
    images, values = random.integers(20, size=90).astype(str), random.normal(size=(90, 2))
    values[::7, 1] = np.nan
    resamples = Bootstrap(images, resamples=30)
    weights = np.concatenate(list(resamples.weights(images)))
    known = ~np.isnan(values[:, 1])
    slow = [np.average(values[known, 1], weights=row[known]) for row in weights]
    monkeypatch.setattr(bootstrap, "BLOCK_CELLS", 100)
    assert resamples.means(images, values)[:, 1] == pytest.approx(slow)
    totals = resamples.apply(images, lambda w: {"sum": w @ values[:, 0]})
    assert totals["sum"] == pytest.approx(weights @ values[:, 0])


def test_row_order_does_not_matter_but_the_seed_does():
    images, values = np.arange(30), np.random.default_rng(2).normal(size=30)
    forward = estimate(Bootstrap(images).means(images, values))
    assert estimate(Bootstrap(images[::-1]).means(images, values)) == forward
    assert estimate(Bootstrap(images, seed=1).means(images, values)) != forward


def test_differences_are_paired():
    images, values = np.arange(30), np.random.default_rng(3).normal(size=30)
    resamples = Bootstrap(images)
    difference = resamples.means(images, values + 0.01) - resamples.means(images, values)
    assert estimate(difference) == pytest.approx((0.01, 0.01, 0.01))


def test_too_few_images_give_a_value_without_an_interval_and_no_items_give_nothing():
    resamples = Bootstrap(range(30))
    assert estimate(resamples.means([1, 1, 2], [1.0, 2.0, 6.0])) == (3.0, None, None)
    assert estimate(resamples.means([], [])) == (None, None, None)
    assert estimate(Bootstrap([]).means([], [])) == (None, None, None)


def test_a_p_value_agrees_with_the_paired_t_test():
    images, random = np.arange(200), np.random.default_rng(0)
    bootstrap = Bootstrap(images, resamples=4000)
    for shift in (0, 0.1, 0.2):
        differences = random.normal(shift, 1, len(images))
        expected = stats.ttest_1samp(differences, 0).pvalue
        assert p_value(bootstrap.means(images, differences)) == pytest.approx(expected, abs=0.03)
    assert p_value(bootstrap.means(images, np.zeros(200))) == 1
    assert p_value(bootstrap.means(images[:2], [1, 2])) is None
