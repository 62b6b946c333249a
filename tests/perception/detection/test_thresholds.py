"""Thresholds files, and the upgrade steps for those of earlier releases."""

import pytest

from nlos_perception.detection.thresholds import RENAMED_KEYS, Thresholds, read_thresholds_file
from nlos_perception.errors import NlosError

MODES = ["picture", "site", "map"]


def load_thresholds(tmp_path, text, mode):
    (tmp_path / "thresholds.yaml").write_text(text)
    return Thresholds.from_mode(mode, read_thresholds_file(tmp_path / "thresholds.yaml"))


@pytest.mark.parametrize("mode", MODES)
def test_a_printed_file_is_accepted_only_for_its_own_mode(tmp_path, mode):
    expected = Thresholds.from_mode(mode, {"detect": 7})
    assert load_thresholds(tmp_path, expected.to_yaml(mode), mode) == expected
    for other_mode in set(MODES) - {mode}:
        with pytest.raises(NlosError, match=f"is for mode `{mode}`"):
            load_thresholds(tmp_path, expected.to_yaml(mode), other_mode)


def test_a_file_without_a_header_is_refused_only_for_a_map(tmp_path):
    assert load_thresholds(tmp_path, "detect: 6", "site").detect == 6
    with pytest.raises(NlosError, match="add the lines `format: 2` and `mode: map`"):
        load_thresholds(tmp_path, "detect: 6", "map")


@pytest.mark.parametrize(("old_name", "new_name"), RENAMED_KEYS.items())
def test_a_renamed_key_is_refused_with_its_new_name(old_name, new_name):
    mode = next(mode for mode in MODES if new_name in Thresholds.list_names(mode))
    with pytest.raises(NlosError, match=f"use {new_name}"):
        Thresholds.from_mode(mode, {old_name: 0.5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("creep: 1", "creep is not a setting.*delete it"),
        ("min_light_change: 0.1", "not a setting of mode `site`"),
        ("detect: -1", "thresholds.detect: .*greater than 0"),
        ("detect: .nan", "thresholds.detect"),
        ("format: 3", "format 3; expected 2"),
        ("- 6", "expected lines such as"),
    ],
)
def test_an_invalid_file_is_refused(tmp_path, text, message):
    with pytest.raises(NlosError, match=message):
        load_thresholds(tmp_path, text, "site")
