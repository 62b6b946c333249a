"""Checkpoints in safetensors and loss logs in CSV, from which a training run resumes."""

import logging
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from nlos_perception.errors import NlosError
from nlos_perception.outputs import stage_update

SAVE_INTERVAL_S = 20.0

logger = logging.getLogger(__name__)


class LossRecord(NamedTuple):
    step: int
    loss: float  # mean since the previous record
    validation_loss: float  # NaN for a network that is not validated during training


class Checkpoint:
    """One network's state. Keys are `network.NAME`, `optimizer.INDEX.PARAMETER.NAME`, `log` and `rng`."""

    def __init__(self, path: Path, initial_weights_path: Path | None = None) -> None:
        self.path, self._initial_weights_path = path, initial_weights_path
        self.log_path = path.with_suffix(".loss.csv")
        self._save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._save_time >= SAVE_INTERVAL_S

    def save_state(
        self, network: nn.Module, optimizers: Sequence[torch.optim.Optimizer], log: Sequence[LossRecord]
    ) -> None:
        tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
        for index, optimizer in enumerate(optimizers):
            for parameter, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer.{index}.{parameter}.{name}": value for name, value in state.items()}
        tensors |= {"log": torch.tensor(log, dtype=torch.float64), "rng": torch.get_rng_state()}
        _write_tensors(self.path, tensors)
        rows = [f"{step},{loss:.6g},{validation_loss:.6g}" for step, loss, validation_loss in log]
        self.log_path.write_text("\n".join([",".join(LossRecord._fields), *rows, ""]), encoding="utf-8")
        self._save_time = time.monotonic()

    def restore_state(
        self, network: nn.Module, optimizers: Sequence[torch.optim.Optimizer]
    ) -> list[LossRecord]:
        """Load the saved state, or else the initial weights if there are any. Return the loss log so far."""
        if not self.path.exists():
            if self._initial_weights_path:
                _load_weights(network, _read_tensors(self._initial_weights_path), self._initial_weights_path)
            return []
        tensors = _read_tensors(self.path)
        _load_weights(network, _select_prefix(tensors, "network."), self.path)
        for index, optimizer in enumerate(optimizers):
            for number, parameter in enumerate(optimizer.param_groups[0]["params"]):
                for name, value in _select_prefix(tensors, f"optimizer.{index}.{number}.").items():
                    # Fused Adam needs its moments in the parameter's own memory layout.
                    target = torch.empty_like(parameter) if value.ndim else value.to(parameter.device)
                    optimizer.state[parameter][name] = target.copy_(value)
        torch.set_rng_state(tensors["rng"])
        log = [LossRecord(int(step), *losses) for step, *losses in tensors["log"].tolist()]
        logger.warning("%s: resuming after step %d", self.path.stem, log[-1].step if log else 0)
        return log

    def export_results(self, directory: Path) -> None:
        """Copy the weights, without the optimizer's state, and the loss log into a model's `directory`."""
        _write_tensors(directory / self.path.name, _select_prefix(_read_tensors(self.path), "network."))
        shutil.copy(self.log_path, directory)


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # Clone: safetensors refuses tensors that share memory, as those of a submodule with two names do.
    copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    with stage_update(path) as draft:
        save_file(copies, draft)
        draft.chmod(path.parent.stat().st_mode & 0o666)  # save_file leaves it readable by its owner only


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise NlosError(f"cannot read the checkpoint {path}: {error}") from None


def _load_weights(network: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise NlosError(f"{path} holds the weights of a network with another architecture") from None
