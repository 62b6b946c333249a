import numpy as np
import pytest
import torch

from nlos_perception.tracking.locator import MAX_EMBEDDINGS, Locator
from nlos_perception.tracking.site_tracker import build_kalman_config
from nlos_perception.tracking.tracker import BIAS_TIME_CONSTANT_S, ELLIPSE_95, KalmanFilter
from nlos_perception.trained.migrations import open_site_network
from nlos_perception.trained.model import Model
from nlos_training.evaluation.scores import compute_squared_mahalanobis
from nlos_training.training.examples import Examples
from nlos_training.training.export import export_onnx
from nlos_training.training.scoring import locate_examples

INTERVAL_S, MEASUREMENT_STD = 1 / 30, 0.1


def simulate_track(speed, latency_s, rng):
    """Return the errors of measurement and track, and the track's covariance, along a straight path."""
    config, covariance = build_kalman_config(2.0), MEASUREMENT_STD**2 * np.eye(2)
    fractions = (
        config.constant_variance_fraction,
        config.bias_variance_fraction,
        config.white_variance_fraction,
    )
    constant_std, bias_std, white_std = MEASUREMENT_STD * np.sqrt(fractions)
    constant, bias = rng.normal(0, constant_std, 2), rng.normal(0, bias_std, 2)
    decay, rows = np.exp(-INTERVAL_S / BIAS_TIME_CONSTANT_S), []
    kalman_filter = KalmanFilter(1, config, constant + bias, covariance)
    for position in np.outer(np.arange(1, 90) * INTERVAL_S, [0, speed]):
        bias = decay * bias + rng.normal(0, bias_std * np.sqrt(1 - decay**2), 2)
        error = constant + bias + rng.normal(0, white_std, 2) - [0, latency_s * speed]
        kalman_filter.update_track(INTERVAL_S, position + error, covariance)
        track = kalman_filter.track
        rows.append((error, track.state[:2] - position, track.covariance[:2, :2]))
    return rows


@pytest.mark.parametrize(("speed", "latency_s"), [(0, 0), (1.4, 1.5 * INTERVAL_S)])
def test_the_ellipse_is_calibrated_at_rest_and_with_latency(speed, latency_s):
    rng = np.random.default_rng(0)
    rows = [row for _ in range(30) for row in simulate_track(speed, latency_s, rng)]
    measurement_errors, track_errors, covariances = map(np.array, zip(*rows, strict=True))
    assert 0.92 < (compute_squared_mahalanobis(track_errors, covariances) < ELLIPSE_95).mean() < 0.995
    assert np.linalg.norm(track_errors, axis=1).mean() < np.linalg.norm(measurement_errors, axis=1).mean()


def test_training_scores_the_positions_that_the_runtime_computes(model):
    network = Model.load(model).load_network("corrector")
    features = np.random.default_rng(0).normal(0, 0.5, (60, network.input_widths[0])).astype(np.float32)
    scenes = (np.arange(60) > MAX_EMBEDDINGS + 5).astype(int)
    examples = Examples(features, np.zeros((60, 2)), scenes, scenes, np.c_[scenes, scenes])
    locators = [Locator(network, has_corrector=True) for _ in range(2)]
    expected = [
        locators[scenes[i]].measure_position(i * 10**9, row).positions[0] for i, row in enumerate(features)
    ]
    np.testing.assert_allclose(locate_examples(examples, network)[0], expected, atol=1e-4)


class CountingCorrector(torch.nn.Module):
    """Returns its features as the position, and the numbers of terms in its memory as the classes."""

    def forward(self, features, memory):
        covariance = 1e-6 * torch.eye(2) + 0 * features[:, :1, None]
        return features[:, :2], covariance, memory[:, [32, -1]], features[:, :32]


@pytest.mark.parametrize(("format_number", "last_counts"), [(2, [5, 2]), (1, [5, 5])])
def test_a_corrector_receives_the_current_track_unless_it_has_format_1(tmp_path, format_number, last_counts):
    path, inputs = tmp_path / "corrector.onnx", [torch.zeros(1, 32), torch.zeros(1, 33 * format_number)]
    export_onnx(
        CountingCorrector(), inputs, path, ["position", "covariance", "log_probabilities", "embedding"]
    )
    locator = Locator(open_site_network(path, format_number), has_corrector=True)
    # Three tracks of one frame, then a longer one. A track's newest embedding is excluded.
    times_s = [1.0, 2.0, 3.0, 4.0, 4.03, 4.06, 4.09]
    counts = [
        locator.measure_position(round(t * 1e9), np.full(32, t)).log_probabilities.tolist() for t in times_s
    ]
    assert [total for total, _ in counts[:4]] == [0, 1, 2, 3] and counts[-1] == last_counts


def test_the_covariance_of_a_long_track_stays_positive_definite():
    rng = np.random.default_rng(0)
    kalman_filter = KalmanFilter(1, build_kalman_config(0.6), np.zeros(2), 1e-4 * np.eye(2))
    for _ in range(1500):
        root = 0.01 * np.eye(2) + rng.normal(0, 0.002, (2, 2))
        kalman_filter.update_track(INTERVAL_S, rng.normal(0, 0.002, 2), root @ root.T)
        variances = np.linalg.eigvalsh(kalman_filter.track.covariance[:2, :2])
        assert 1e-6 < variances[0] <= variances[1] < 1e-3
