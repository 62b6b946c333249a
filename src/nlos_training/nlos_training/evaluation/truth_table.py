"""Parses truth tables in the CSV dialects of spreadsheets and of manual editing."""

import csv
import difflib
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import MAX_LENGTH
from nlos_perception.inputs.text import normalize_keyword, read_text

COLUMNS = ("frame", "stamp", "scored", "status", "x", "y", "class")
UNITS = {"x": "m", "y": "m", "stamp": "s"}
STATUSES = ("object", "clear", "blind")
SCORED_VALUES = {"": 1, "true": 1, "yes": 1, "false": 0, "no": 0}
MISSING_VALUES = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"}
MAX_TITLE_LINES = 50


class TruthRow(NamedTuple):
    scored: int
    status: str
    x: float
    y: float
    label: str


def read_rows(path: Path, max_coordinate_m: float = MAX_LENGTH) -> tuple[str, dict[float, TruthRow]]:
    """The name of the key column (`frame` or `stamp`), and the rows by key.

    A coordinate beyond `max_coordinate_m` is rejected as a probable unit error.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise NlosError(f"{path} is a workbook; save the sheet as CSV")
    rows: dict[float, TruthRow] = {}
    key = "frame"
    for line, cells in _read_records(path):
        key = "frame" if "frame" in cells else "stamp"
        try:
            key_value = _parse_frame_index(cells[key]) if key == "frame" else _parse_number(key, cells[key])
            row = _parse_row(cells, max_coordinate_m)
            # Compared as text, because NaN differs from itself.
            if str(rows.setdefault(key_value, row)) != str(row):
                raise ValueError(f"{key} {cells[key]} is given twice, with different values")
        except ValueError as error:
            raise NlosError(f"{path}, line {line}: {error}") from None
    if not rows:
        raise NlosError(f"{path} has a header but no rows")
    return key, rows


def _read_records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the cells by column name of each row below the header."""
    text = io.StringIO(read_text(path))
    start, delimiter, header = _find_header(path, text)
    names = [_parse_column_name(path, cell) for cell in header]
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise NlosError(f"{path}, line {start}: the column `{repeated[0]}` is there twice")
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            cells, line = [cell.strip().strip("\0") for cell in row], start + reader.line_num
            if not any(cells) or cells[0].startswith("#") or cells == [cell.strip() for cell in header]:
                continue
            if any(cells[len(names) :]):
                raise NlosError(f"{path}, line {line}: more cells than columns; is a decimal comma unquoted?")
            yield line, dict(zip(names, cells + [""] * len(names), strict=False))
    except csv.Error as error:
        raise NlosError(f"{path}, line {start + reader.line_num}: {error}") from None


def _find_header(path: Path, text: io.StringIO) -> tuple[int, str, list[str]]:
    for number in range(1, MAX_TITLE_LINES):
        line = text.readline()[:10_000].lstrip("#")
        for delimiter in ",;\t| ":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = {_split_unit(cell)[0] for cell in cells}
            if ({"x", "y"} <= names or "status" in names) and {"frame", "stamp"} & names:
                return number, delimiter, cells
    raise NlosError(f"{path} has no header line with the columns frame or stamp, and x and y or status")


def _split_unit(cell: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\w+?)(?:_([a-z]?[ms])|\s*[(\[](.*)[)\]])?", cell.strip().lower())
    return (match[1], match[2] or match[3] or "") if match else ("", "")


def _parse_column_name(path: Path, cell: str) -> str:
    name, unit = _split_unit(cell)
    if unit and unit != UNITS.get(name, unit):
        raise NlosError(f"{path}: the column `{cell}` must be in {UNITS[name]}")
    # Unknown columns are allowed, but ignoring a misspelt one would change the scores.
    if name not in COLUMNS and (matches := difflib.get_close_matches(name, COLUMNS, 1, 0.8)):
        raise NlosError(f"{path}: unknown column `{cell}`; did you mean `{matches[0]}`?")
    return name


def _parse_row(cells: dict[str, str], max_coordinate_m: float) -> TruthRow:
    x, y = (
        math.nan if cells.get(name, "").lower() in MISSING_VALUES else _parse_number(name, cells[name])
        for name in "xy"
    )
    if math.isnan(x) != math.isnan(y):
        raise ValueError("give both x and y, or neither")
    if max(abs(x), abs(y)) > max_coordinate_m:
        raise ValueError(f"expected metres, at most {max_coordinate_m:g}; is ({x:g}, {y:g}) in centimetres?")
    status = str(normalize_keyword(cells.get("status", ""))) or ("clear" if math.isnan(x) else "object")
    if status not in STATUSES:
        raise ValueError(f"status is `{cells['status']}`; expected {', '.join(STATUSES)}")
    flag = cells.get("scored", "").lower()
    scored = SCORED_VALUES[flag] if flag in SCORED_VALUES else _parse_number("scored", flag)
    if scored not in (0, 1, 2):
        raise ValueError(f"scored is `{flag}`; expected 0 (no), 1 (yes) or 2 (status only)")
    if scored == 1 and status == "object" and math.isnan(x):
        scored = 2
    label = cells.get("class", "")
    return TruthRow(int(scored), status, x, y, "" if label.lower() in MISSING_VALUES else label)


def _parse_number(name: str, cell: str) -> float:
    """A comma is a decimal separator: neither coordinates nor stamps have thousands separators."""
    text = (
        str(normalize_keyword(cell))
        .lstrip("'")
        .replace("−", "-")
        .replace(",", ".")
        .removesuffix(UNITS.get(name, ""))
    )
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?\s*", text):
        raise ValueError(f"{name} is `{cell}`; expected a plain number")
    return float(text)


def _parse_frame_index(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        raise ValueError(f"frame `{cell}` is ambiguous; write it without a separator")
    number = _parse_number("frame", cell)
    if number < 0 or not number.is_integer():
        raise ValueError(f"frame is `{cell}`; expected a whole number, counting from 0")
    return number
