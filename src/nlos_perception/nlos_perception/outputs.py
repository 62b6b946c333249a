"""Writes outputs atomically, and overwrites only earlier outputs of the same command."""

import hashlib
import json
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nlos_perception.errors import NlosError

MANIFEST = "manifest.json"
# Generated files that a manifest may omit: those written after it, and all files of release 0.1.0.
UNLISTED_FILES = {
    "corner model": r"(cells|signatures|coverage|meshes)\.npz|(locator|corrector|recovery|view)\.onnx",
    "paired model": r"projection\.npz|vae\.onnx",
    "dataset": r"(cells|shard-\d{6})\.npz",
    "transport": r"(projection|transport)\.npz|generator\.onnx|transport\.png|hidden\.(npy|mp4)",
    "views": r"(hidden|uncertainty)\.npy|hidden\.mp4",
    "factors": r"(prior|nmf|direct)\.npz|factors\.png",
    "checkpoint": r"checkpoint\.npz|preview\.png",
}
# A generated file of these types counts as a user file once its checksum differs from the manifest's.
EDITABLE_SUFFIXES = (".csv", ".yaml")
# The prefix that two outputs of one command share: a magic number, or the first columns, key or tag.
FILE_SIGNATURE = re.compile(rb"PK|BLENDER|\(\xb5/\xfd|[^:\n]{0,28}")
# A file with one of these suffixes is a placeholder if it has no binary, tabular or markup characters.
OUTPUT_SUFFIXES = (".blend", ".csv", ".html", ".json", ".mp4", ".npz", ".pdf", ".png")
STRUCTURAL_CHARACTERS = re.compile(rb"[\0,;\t{\[<%]")


def write_atomically(path: Path, text: str) -> None:
    """Write a node's state file. `OSError` is ignored, so that a full disk does not stop the node."""
    with suppress(OSError):
        temporary_path = path.with_suffix(".partial")
        temporary_path.write_text(text, encoding="utf-8")
        temporary_path.replace(path)


def check_output_path(path: Path, overwrite: bool, output_type: str | None = None) -> None:
    """Raise `NlosError` if writing `path` would destroy data. Call it before long computations.

    `output_type` is the manifest `kind` of the directory to be written, if it is known.
    """
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path.is_dir() or path.is_file()):
        raise NlosError(f"{path} is a pipe or a device; name a file instead")
    if not overwrite:
        raise NlosError(f"{path} exists; pass --overwrite to replace it")
    if path.is_file():
        target = path.resolve()
        if target.name in list_generated_files(target.parent):
            raise NlosError(f"{path} is part of a {read_output_type(target.parent)}, so it is not replaced")
    elif not (existing_type := read_output_type(path)):
        raise NlosError(f"{path} is a directory that nlos did not write, so it is not replaced")
    elif output_type and existing_type != output_type:
        raise NlosError(
            f"{path} is a {existing_type} directory, which this command did not write, so it is not replaced"
        )


@contextmanager
def stage_output(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, and rename it to `path` if the block succeeds.

    User files in a replaced directory move into the new one.
    """
    check_output_path(path, overwrite)
    with stage_update(path) as staged_path:
        yield staged_path
        check_output_path(path, overwrite, read_output_type(staged_path) or "other")
        if path.exists():
            _check_replaceable(path, staged_path)


@contextmanager
def stage_update(path: Path) -> Iterator[Path]:
    """Like `stage_output` without its checks, for a file that the command updates in place."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        exit_on_signals(),
        tempfile.TemporaryDirectory(prefix=f".{path.name}.", suffix=".partial", dir=path.parent) as staging,
    ):
        staged_path = Path(staging) / path.name
        yield staged_path
        if staged_path.is_dir() and path.is_dir():
            _replace_directory(path, staged_path)
        else:
            staged_path.replace(path)


def delete_output(directory: Path) -> None:
    """Delete the generated files in `directory`, and the directory too unless it holds user files."""
    for name in list_generated_files(directory):
        (directory / name).unlink()
    if not any(directory.iterdir()):
        directory.rmdir()


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Convert unhandled SIGTERM and SIGHUP to `SystemExit`, so that temporary files are removed."""
    with ExitStack() as cleanup:
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if threading.current_thread() is threading.main_thread() and not signal.getsignal(signal_number):
                signal.signal(signal_number, lambda received, _: sys.exit(128 + received))
                cleanup.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield


def read_output_type(directory: Path) -> str:
    """Return the manifest's `kind`, or "" if nlos did not write `directory`."""
    return str(_read_raw_manifest(directory).get("kind", ""))


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_generated_files(directory: Path) -> set[str]:
    """Return the names of the files in `directory` that nlos wrote."""
    if not (manifest := _read_raw_manifest(directory)):
        return set()
    checksums, unlisted_pattern = manifest["files"], UNLISTED_FILES.get(manifest["kind"], "")

    def is_generated(path: Path) -> bool:
        if path.name in checksums:
            return path.suffix not in EDITABLE_SUFFIXES or compute_checksum(path) == checksums[path.name]
        return path.name == MANIFEST or bool(re.fullmatch(unlisted_pattern, path.name))

    return {path.name for path in directory.iterdir() if path.is_file() and is_generated(path)}


def _read_raw_manifest(directory: Path) -> dict[str, Any]:
    try:
        data = dict(json.loads((directory / MANIFEST).read_bytes()))
        is_nlos_manifest = data["format"] and (data["kind"] in UNLISTED_FILES or "files" in data)
        return data | {"files": dict(data.get("files", {}))} if is_nlos_manifest else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _check_replaceable(path: Path, staged_path: Path) -> None:
    if path.is_dir() != staged_path.is_dir():
        raise NlosError(f"{path} is a {'directory' if path.is_dir() else 'file'}, so it is not replaced")
    if path.is_dir():
        user_files = {entry.name for entry in path.iterdir()} - list_generated_files(path)
        conflicts = [path / entry.name for entry in staged_path.iterdir() if entry.name in user_files]
    else:
        conflicts = [] if _is_earlier_version(path, staged_path) else [path]
    if conflicts:
        raise NlosError(
            f"{conflicts[0]} holds something that this command did not write, so it is not replaced"
        )


def _is_earlier_version(path: Path, staged_path: Path) -> bool:
    with path.open("rb") as old_file, staged_path.open("rb") as new_file:
        old_header, new_header = old_file.read(1024), new_file.read(1024)
    is_placeholder = path.suffix.lower() in OUTPUT_SUFFIXES and not STRUCTURAL_CHARACTERS.search(old_header)
    old_signature, new_signature = (FILE_SIGNATURE.findall(header)[0] for header in (old_header, new_header))
    return not old_header or is_placeholder or old_signature == new_signature


def _replace_directory(directory: Path, staged_path: Path) -> None:
    # rename() cannot replace a non-empty directory. The backup stays complete until the rename succeeds.
    generated_files = list_generated_files(directory)
    backup = directory.rename(directory.with_name(f"{directory.name}.{os.getpid()}.previous"))
    try:
        staged_path.rename(directory)
    except BaseException:
        backup.rename(directory)
        raise
    for entry in list(backup.iterdir()):
        if entry.name not in generated_files:
            entry.rename(directory / entry.name)
    delete_output(backup)
