"""Checkpoints, early stopping, and the example in docs/paper.md."""

import csv
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from nlos_perception.errors import NlosError
from nlos_training.training.checkpoint import Checkpoint
from nlos_training.training.networks import build_mlp
from nlos_training.training.optimise import iterate_minibatches, train_network
from nlos_training.training.train import train_site

ROOT = Path(__file__).parents[3]


def fit_regression(checkpoint, steps, interrupt_at=None, **options):
    """Train a small network with dropout on pure noise, and return its weights."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(build_mlp(4, 32, 1), torch.nn.Dropout(0.2), torch.nn.Linear(32, 1))
    data, validation = ([torch.randn(64, 4), torch.randn(64, 1)] for _ in range(2))
    losses = []

    def compute_loss(inputs, targets):
        if len(losses) == interrupt_at:
            raise KeyboardInterrupt
        losses.append(torch.nn.functional.mse_loss(network(inputs), targets))
        return losses[-1]

    options |= {"checkpoint": checkpoint, "validation": validation, "log_interval": 10}
    train_network(network, compute_loss, iterate_minibatches(data, 16), steps, "test", **options)
    return network.state_dict()


def read_logged_steps(path):
    return [int(row["step"]) for row in csv.DictReader(path.read_text().splitlines())]


def test_an_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("nlos_training.training.checkpoint.SAVE_INTERVAL_S", 0)
    checkpoint = Checkpoint(tmp_path / "network.safetensors")
    with pytest.raises(KeyboardInterrupt):
        fit_regression(checkpoint, 50, interrupt_at=27)
    assert read_logged_steps(checkpoint.log_path) == [10, 20]
    torch.testing.assert_close(fit_regression(checkpoint, 50), fit_regression(None, 50), rtol=0, atol=0)
    assert read_logged_steps(checkpoint.log_path) == [10, 20, 30, 40, 50]
    checkpoint.path.write_bytes(b"damaged")
    with pytest.raises(NlosError, match="cannot read the checkpoint"):
        fit_regression(checkpoint, 50)


def test_training_stops_when_the_validation_loss_stops_improving(tmp_path):
    checkpoint = Checkpoint(tmp_path / "network.safetensors")
    fit_regression(checkpoint, 5000, stop_on_plateau=True)
    assert 100 <= read_logged_steps(checkpoint.log_path)[-1] < 500


def test_the_documented_module_trains_resumes_and_continues(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/paper.md").read_text(), re.DOTALL)
    (tmp_path / "config").symlink_to(ROOT / "config")
    monkeypatch.chdir(tmp_path)
    # A full disk after the networks are trained must not cost their training.
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("numpy.savez_compressed", lambda *_: Path("/dev/full").write_text("data"))
        exec(example, {})
    checkpoint = load_file("out/custom.checkpoint/corrector.safetensors")
    with pytest.raises(NlosError, match="interrupted training with another effort"):
        train_site("config/sites/hallway.yaml", "out/custom", effort=0.5)
    exec(example, names := {})
    model = names["model"]
    weights = load_file(model.directory / "corrector.safetensors")
    assert weights["locator.encoder.2.weight"].equal(checkpoint["network.locator.encoder.2.weight"])
    assert model.manifest.expected_scores["skill"] > 0.3 and not Path("out/custom.checkpoint").exists()

    options = {"effort": 0.002, "initial_model": model.directory, "build_encoder": names["build_encoder"]}
    continued = train_site("config/sites/hallway.yaml", "out/continued", **options)
    first_losses = [
        float((each.directory / "corrector.loss.csv").read_text().splitlines()[1].split(",")[1])
        for each in (model, continued)
    ]
    assert first_losses[1] < first_losses[0]
