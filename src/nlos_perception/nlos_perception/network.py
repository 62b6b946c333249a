"""Inference of a trained network that is stored as ONNX."""

from pathlib import Path

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError


class Network:
    """One ONNX graph on one CPU thread, which does not spin between frames."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        # The host program may have imported onnxruntime before this package disabled its telemetry.
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Block external weight files: their base directory is a regular file, so no path resolves.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path))
        self._path = path
        try:
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
            self._input_names = [port.name for port in self._session.get_inputs()]
            self.input_widths: list[int] = [port.shape[-1] for port in self._session.get_inputs()]
            self.output_widths: list[int] = [port.shape[-1] for port in self._session.get_outputs()]
        except Exception as error:  # onnxruntime's exceptions have no narrower base class
            raise NlosError(f"cannot load the network {path}: {error}") from None

    def run_inference(self, *inputs: Array) -> list[Array]:
        """Return the outputs for one batch. `inputs` are in the order of the torch module's `forward`."""
        try:
            arrays = (np.asarray(array, np.float32) for array in inputs)
            outputs = list(self._session.run(None, dict(zip(self._input_names, arrays, strict=True))))
        except Exception as error:
            raise NlosError(f"the network {self._path} does not match its manifest: {error}") from None
        if not all(np.count_nonzero(np.isfinite(output)) == output.size for output in outputs):
            raise NlosError(f"the network {self._path} returned NaN or infinity; the file may be damaged")
        return outputs
