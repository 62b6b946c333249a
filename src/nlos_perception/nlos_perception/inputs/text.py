"""Text and YAML files, in whatever encoding an editor or a spreadsheet saved them."""

import unicodedata
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from nlos_perception.errors import NlosError
from nlos_perception.inputs.limits import MAX_YAML_BYTES


def read_text(path: Path, max_bytes: int = 2**28) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with Unix newlines."""
    from bs4.dammit import UnicodeDammit  # slow to import

    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise NlosError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise NlosError(f"{path} is past the limit of {max_bytes >> 20} MiB for this kind of file")
    text = UnicodeDammit(data or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return "\n".join(text.splitlines()) + "\n"


def normalize_keyword(value: object) -> object:
    """Normalize an enumerated value that was typed in capitals, in full width or with a full stop."""
    return (
        unicodedata.normalize("NFKC", value).strip().rstrip(".").lower() if isinstance(value, str) else value
    )


def parse_yaml(text: str, source: Path) -> object:
    """Return plain data. Tags that construct objects, and duplicate keys, are refused."""
    try:
        return YAML(typ="safe", pure=True).load(text.replace("\xa0", " "))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        tabs = "; indent with spaces, not tabs" if "\\t" in error.problem else ""
        raise NlosError(f"{source}, line {line}: {error.problem}{tabs}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise NlosError(f"{source} is not YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> object:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), path)
