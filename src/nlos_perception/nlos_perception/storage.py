"""Reads and writes manifests and arrays. Nothing is unpickled or executed."""

import difflib
import json
import re
import textwrap
import zipfile
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.outputs import MANIFEST, compute_checksum, read_output_type

MAX_ARRAY_BYTES = 2**31
# Result files that nlos never reads back. Users may modify them, so their checksums are not verified.
UNVERIFIED_FILES = re.compile(r"hidden\.(npy|mp4)|.*\.png")


class Checksums(BaseModel):
    """The SHA-256 of each file beside a manifest. Manifests of release 0.1.0 have none."""

    files: dict[str, str] = {}


def validate_schema[Schema: BaseModel](schema: type[Schema], data: object, source: Path | str) -> Schema:
    """Validate `data` (JSON if it is bytes). The error names `source`, the key and the expected value."""
    try:
        return schema.model_validate_json(data) if isinstance(data, bytes) else schema.model_validate(data)
    except ValidationError as error:
        # Report one error, unknown keys first: a misspelt key also causes a missing-key error.
        first, *others = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"]))[:60]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            missing_keys = [str(detail["loc"][-1]) for detail in others if detail["type"] == "missing"]
            suggestions = difflib.get_close_matches(str(first["loc"][-1]), missing_keys, 1)
            message = f"unknown key; did you mean `{suggestions[0]}`?" if suggestions else "unknown key"
        suffix = f" (and {len(others)} more)" if others else ""
        message = textwrap.shorten(f"{key}: {message}" if key else message, 160)
        raise NlosError(f"{source}: {message}{suffix}") from None


def check_format(format_number: object, max_format: int, source: Path) -> None:
    if isinstance(format_number, int) and format_number > max_format:
        raise NlosError(
            f"{source} has format {format_number}, and this release reads up to format {max_format}: upgrade"
        )


def write_manifest(directory: Path, manifest: BaseModel) -> None:
    """Write `manifest` with the checksums of the files now in `directory`. Call it last."""
    paths = [path for path in sorted(directory.iterdir()) if path.is_file() and path.name != MANIFEST]
    data = json.loads(manifest.model_dump_json()) | {"files": {p.name: compute_checksum(p) for p in paths}}
    (directory / MANIFEST).write_text(json.dumps(data, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_manifest[Schema: BaseModel](directory: Path, schema: type[Schema]) -> Schema:
    """Read the manifest and verify its checksums. `schema` needs defaults for `kind` and `format`."""
    expected_type, max_format = (schema.model_fields[name].default for name in ("kind", "format"))
    try:
        data = dict(json.loads((directory / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise NlosError(
            f"{directory} is not a {expected_type}: cannot read its {MANIFEST} ({error})"
        ) from None
    if data.get("kind") != expected_type:
        raise NlosError(f"{directory} holds a {data.get('kind')}, not a {expected_type}")
    check_format(data.get("format"), max_format, directory)
    checksums = validate_schema(Checksums, data, directory / MANIFEST).files
    for name in checksums:
        if (directory / name).is_file() and not UNVERIFIED_FILES.fullmatch(name):
            verify_checksum(directory / name, checksums)
    if "files" not in schema.model_fields:
        data.pop("files", None)
    return validate_schema(schema, data, directory / MANIFEST)


def verify_checksum(path: Path, checksums: dict[str, str]) -> None:
    if compute_checksum(path) != checksums.get(path.name):
        raise NlosError(f"{path} is damaged or from elsewhere: it and its {MANIFEST} do not belong together")


def has_manifest_type(directory: Path, schema: type[BaseModel]) -> bool:
    """Return whether the manifest's `kind` is that of `schema`, without validating the rest."""
    return bool(read_output_type(directory) == schema.model_fields["kind"].default)


def read_arrays(path: Path) -> dict[str, Array]:
    """Read an .npz file. Pickled objects and archives above `MAX_ARRAY_BYTES` are rejected."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_ARRAY_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_ARRAY_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception as error:  # zipfile, zlib and NumPy raise many unrelated types for corrupt files
        raise NlosError(f"cannot read {path}: {error}") from None
