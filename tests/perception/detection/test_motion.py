"""The matched filter and its online noise model, on synthetic cells."""

import numpy as np
import pytest

from nlos_perception.detection.motion import DenseTemplates, MotionDetector
from nlos_perception.detection.nuisance import NuisanceGroup

CELL_COUNT = 60
POSITIONS = np.arange(CELL_COUNT)
TEMPLATES = DenseTemplates(np.exp(-0.5 * np.square((POSITIONS - POSITIONS[5::10, None]) / 2)))
CORRELATION = np.exp(-0.5 * np.square((POSITIONS - POSITIONS[:, None]) / 6))
ONES = np.ones((1, CELL_COUNT))


@pytest.mark.parametrize("has_field", [False, True])
def test_scores_equal_those_of_the_explicit_covariance_of_the_valid_cells(has_field):
    rng = np.random.default_rng(0)
    variance = rng.uniform(0.5, 2, CELL_COUNT)
    patterns = rng.normal(size=(3, CELL_COUNT))
    groups = [NuisanceGroup("shared", patterns, 2.0), NuisanceGroup("cell", ONES, 0.5, is_independent=True)]
    groups += [NuisanceGroup("field", ONES, 3.0, correlation=CORRELATION)] * has_field
    covariance = np.diag(variance + 0.25) + 4 * patterns.T @ patterns + 9 * CORRELATION * has_field
    change = rng.normal(size=CELL_COUNT)
    variance[:7], change[:7] = np.inf, np.nan

    match = MotionDetector().build_filter(variance, groups, TEMPLATES).match_change(change)

    weighted = TEMPLATES.patterns[:, 7:] @ np.linalg.inv(covariance[7:, 7:])
    assert match.score == pytest.approx(weighted @ change[7:], abs=1e-4)
    assert match.information == pytest.approx((weighted * TEMPLATES.patterns[:, 7:]).sum(1), abs=1e-4)


def test_nuisance_variances_converge_to_the_true_ones():
    rng = np.random.default_rng(1)
    patterns = rng.normal(size=(4, CELL_COUNT))
    groups = [
        NuisanceGroup("shared", patterns, 1.0, max_std=100),
        NuisanceGroup("cell", ONES, 1.0, max_std=100, is_independent=True),
        NuisanceGroup("field", ONES, 1.0, max_std=100, correlation=CORRELATION),
    ]
    root = np.linalg.cholesky(0.09 * np.eye(CELL_COUNT) + 25 * patterns.T @ patterns + 4 * CORRELATION)
    detector = MotionDetector()
    for _ in range(150):
        matched_filter = detector.build_filter(np.full(CELL_COUNT, 1e-6), groups, TEMPLATES)
        detector.learn_noise(matched_filter.match_change(root @ rng.normal(size=CELL_COUNT)), 0.5)
    assert [detector.nuisances.get_std(group) for group in groups] == pytest.approx([5, 0.3, 2], rel=0.15)


def test_detection_probability_is_calibrated_when_the_stated_variance_is_too_small():
    rng = np.random.default_rng(2)
    detector = MotionDetector(has_fixed_templates=True)
    matched_filter = detector.build_filter(np.ones(CELL_COUNT), [], TEMPLATES)
    for _ in range(1500):
        detector.learn_noise(matched_filter.match_change(rng.normal(0, 3, CELL_COUNT)), 0.03)
    match = matched_filter.match_change(rng.normal(0, 3, (2000, CELL_COUNT)) + 5 * TEMPLATES.patterns[2])
    expected = match.compute_detection_probability(5, 3.0)[2]
    assert np.mean(match.z_score[:, 2] > 3) == pytest.approx(expected, abs=0.08)
    ratios = match.compute_log_likelihood_ratio(5, 1).mean(0)
    assert ratios[2] > 3
    assert (np.delete(ratios, 2) < -2).all()
