"""Exports a torch module as the ONNX file that the runtime loads."""

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx  # noqa: F401  (import it now: torch would report it missing only after training)
import torch
from torch import Tensor, nn


def export_onnx(
    module: nn.Module, example_inputs: Sequence[Tensor], path: Path, output_names: Sequence[str]
) -> None:
    """Write `module` in evaluation mode as one file. Every input and output takes any batch size."""
    input_names = [f"input_{index}" for index in range(len(example_inputs))]
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it takes a tenth of the time of its successor.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            copy.deepcopy(module).cpu().eval(),
            tuple(example.cpu() for example in example_inputs),
            path,
            input_names=input_names,
            output_names=list(output_names),
            dynamic_axes={name: {0: "batch"} for name in [*input_names, *output_names]},
            opset_version=17,
            dynamo=False,
        )
