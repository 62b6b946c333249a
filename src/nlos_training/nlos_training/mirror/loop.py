"""The training loop of every factorization, with progress, previews and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from tqdm import tqdm

from nlos_perception.errors import NlosError
from nlos_perception.outputs import MANIFEST, stage_output, stage_update
from nlos_perception.storage import read_arrays, read_manifest, write_manifest
from nlos_training.training.optimise import get_device

CHECKPOINT_FILE = "checkpoint.npz"
CHECKPOINT_INTERVAL_S = 15.0


class Recipe(nn.Module):
    """Generators and their loss. All training state must be a parameter, a buffer or optimizer state."""

    step_count: int
    optimizers: Sequence[torch.optim.Optimizer]

    def compute_loss(self, step: int) -> Tensor:
        raise NotImplementedError

    def run_step(self, step: int) -> float:
        self.zero_grad()
        loss = self.compute_loss(step)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
        return loss.item()


class CheckpointManifest(BaseModel):
    kind: Literal["checkpoint"] = "checkpoint"
    format: Literal[1] = 1
    fingerprint: str  # a hash of the input and the options


@dataclass
class Checkpointer:
    directory: Path
    fingerprint: str
    write_preview: Callable[[Path], None]

    def save(self, recipe: Recipe, losses: list[float]) -> None:
        state = {f"model/{name}": value for name, value in recipe.state_dict().items()}
        for number, optimizer in enumerate(recipe.optimizers):
            for index, values in optimizer.state_dict()["state"].items():
                state |= {f"optimizer{number}/{index}/{name}": value for name, value in values.items()}
        arrays = {name: value.cpu().numpy() for name, value in state.items()}
        if not (self.directory / MANIFEST).exists():
            with stage_output(self.directory) as directory:
                directory.mkdir()
                write_manifest(directory, CheckpointManifest(fingerprint=self.fingerprint))
        with stage_update(self.directory / CHECKPOINT_FILE) as path:
            np.savez(path, allow_pickle=False, losses=np.array(losses), **arrays)
        self.write_preview(self.directory / "preview.png")

    def restore(self, recipe: Recipe) -> list[float]:
        """Load the checkpoint, if there is one, and return the losses of its completed steps."""
        if not self.directory.exists():
            return []
        if read_manifest(self.directory, CheckpointManifest).fingerprint != self.fingerprint:
            raise NlosError(
                f"{self.directory} holds a run on other input or with other options: "
                "repeat that command to resume it, or delete the directory"
            )
        path = self.directory / CHECKPOINT_FILE
        if not path.exists():
            return []
        arrays = read_arrays(path)
        try:
            recipe.load_state_dict({key: torch.tensor(arrays[f"model/{key}"]) for key in recipe.state_dict()})
            for number, optimizer in enumerate(recipe.optimizers):
                state = optimizer.state_dict()
                for key in (key for key in arrays if key.startswith(f"optimizer{number}/")):
                    _, index, name = key.split("/")
                    state["state"].setdefault(int(index), {})[name] = torch.tensor(arrays[key])
                optimizer.load_state_dict(state)
            return [float(loss) for loss in arrays["losses"]]
        except (KeyError, ValueError, RuntimeError):
            raise NlosError(f"{path} is damaged or from another release: delete its directory") from None


def train_recipe(recipe: Recipe, seed: int, title: str, checkpointer: Checkpointer | None = None) -> None:
    """Run all steps. Each step is seeded separately, so a resumed run equals an uninterrupted one."""
    recipe.to(get_device())
    # Dark pixels produce subnormal numbers, which make a step several times slower.
    torch.set_flush_denormal(True)
    try:
        losses = checkpointer.restore(recipe) if checkpointer else []
        save_time, steps = -np.inf, range(len(losses), recipe.step_count)
        progress = tqdm(steps, title, recipe.step_count, initial=len(losses), unit="step", mininterval=1)
        for step in progress:
            torch.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
            losses.append(recipe.run_step(step))
            if not np.isfinite(losses[-1]):
                raise NlosError(f"{title} diverged at step {step + 1}: try another --seed")
            progress.set_postfix(loss=f"{losses[-1]:.4g}", refresh=False)
            if checkpointer and time.monotonic() - save_time > CHECKPOINT_INTERVAL_S:
                checkpointer.save(recipe, losses)
                save_time = time.monotonic()
    finally:
        torch.set_flush_denormal(False)
        recipe.cpu()
