"""The directories and settings of one training run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.network import Network
from nlos_perception.trained.model import Manifest, Model
from nlos_training.render.dataset import Renders
from nlos_training.training.budget import Budget
from nlos_training.training.checkpoint import Checkpoint
from nlos_training.training.data import build_sensor_model
from nlos_training.training.export import export_onnx
from nlos_training.training.optimise import train_network
from nlos_training.training.sensor_model import SensorModel


@dataclass(frozen=True)
class TrainingRun:
    site: Site
    camera: Camera
    renders: Renders
    budget: Budget
    seed: int
    output_directory: Path
    checkpoint_directory: Path
    initial_model: Model | None = None

    def build_sensor_model(self) -> SensorModel:
        if model := self.initial_model:
            # The initial weights are only meaningful for features in that model's subspace.
            return SensorModel(self.site, self.camera, model.cells, model.subspace, model.nuisance_modes)
        return build_sensor_model(
            self.site, self.camera, self.renders, self.budget.nuisance_scenes, self.seed
        )

    def seed_torch(self) -> None:
        """Call before building each network, so that it does not depend on those trained before it."""
        torch.manual_seed(self.seed)

    def train_network(
        self,
        name: str,
        network: nn.Module,
        compute_loss: Callable[..., Tensor],
        minibatches: Iterator[Sequence[Tensor]],
        steps: int,
        **options: Any,
    ) -> None:
        """Call `optimise.train_network` with a checkpoint, and store weights and loss log in the model."""
        file_name = f"{name}.safetensors"
        initial_weights_path = self.initial_model.directory / file_name if self.initial_model else None
        checkpoint = Checkpoint(self.checkpoint_directory / file_name, initial_weights_path)
        train_network(network, compute_loss, minibatches, steps, name, checkpoint=checkpoint, **options)
        checkpoint.export_results(self.output_directory)

    def export_network(
        self, name: str, network: nn.Module, example_inputs: Sequence[Tensor], output_names: Sequence[str]
    ) -> Network:
        inputs = [tensor[:1].float() for tensor in example_inputs]
        export_onnx(network, inputs, self.output_directory / f"{name}.onnx", output_names)
        return self.load_network(name)

    def load_network(self, name: str) -> Network:
        return Network(self.output_directory / f"{name}.onnx")

    def build_manifest(self, **fields: Any) -> Manifest:
        pose = self.camera.pose.tolist()
        return Manifest(site=self.site, intrinsics=self.camera.intrinsics, camera_pose=pose, **fields)
