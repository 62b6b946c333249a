"""Truth tables and pose topics."""

import numpy as np
import pytest

from nlos_perception.errors import NlosError
from nlos_perception.inputs.messages import build_transform
from nlos_perception.inputs.writer import BagWriter
from nlos_training.evaluation.truth import read_truth

STAMPS = [1_700_000_000 * 10**9 + index * 10**8 for index in range(4)]
CANONICAL_TABLE = (
    "frame,scored,status,x,y,class\n0,1,clear,,,\n1,1,object,0.5,-1.25,café\n2,1,object,1.234,-2,café\n"
)
DIALECTS = {
    "clean": CANONICAL_TABLE.encode(),
    "German Excel": CANONICAL_TABLE.replace(",", ";")
    .replace(".", ",")
    .replace("\n", "\r\n")
    .encode("cp1252"),
    "Unicode text": CANONICAL_TABLE.replace(",", "\t").encode("utf-16"),
    "titled": ("Trial 3,,\n\n" + CANONICAL_TABLE + ",,,,,\n").encode("utf-8-sig"),
    "typed": "Class, Frame, X (m), Y, note\n, 0, -, -\ncafé, 2, 1.234, −2, ok\ncafé, 1, .5, -1.25".encode(),
    "stamps": "stamp,x,y,class\n1.7e9,,\n1700000000.11,.5,-1.25,café\n1700000000.19,1.234,-2,café".encode(),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_all_csv_dialects_parse_to_the_same_truth(tmp_path, dialect):
    (tmp_path / "t.csv").write_bytes(DIALECTS[dialect])
    truth = read_truth(tmp_path / "t.csv", STAMPS)
    assert truth.scored.tolist() == [1, 1, 1, 0]
    assert truth.status.tolist() == ["clear", "object", "object", ""]
    assert truth.label.tolist() == ["", "café", "café", ""]
    assert truth.xy[1:3].tolist() == [[0.5, -1.25], [1.234, -2]]
    assert np.isnan(truth.xy[[0, 3]]).all()


def test_a_dropped_frame_does_not_shift_the_rows(tmp_path):
    (tmp_path / "t.csv").write_bytes(DIALECTS["clean"])
    assert read_truth(tmp_path / "t.csv", STAMPS[::2], indices=[0, 2]).xy[1, 0] == 1.234


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("status", "staus", "did you mean `status`"),
        ("x,y", "x (cm),y (cm)", "must be in m"),
        ("-1.25", "-125", "line 3.*centimetres"),
        ("-1.25", "-1,25", "line 3.*decimal comma"),
        ("-1.25", "", "line 3.*both x and y"),
        ("clear", "empty", "line 2.*`empty`"),
        ("\n2,", "\n1,", "line 4.*twice"),
        ("\n2,", "\n4,", "frames are 0 to 3"),
        ("frame", "stamp", "no stamp matches"),
        ("frame", "number", "no header"),
    ],
)
def test_errors_name_the_cause(tmp_path, old, new, cause):
    (tmp_path / "t.csv").write_text(CANONICAL_TABLE.replace(old, new), "utf-8")
    with pytest.raises(NlosError, match=cause):
        read_truth(tmp_path / "t.csv", STAMPS)


def test_poses_are_interpolated_but_not_across_gaps(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for seconds in (-0.02, 0.13, 2):
            bag.write_pose(
                "/mocap", STAMPS[0] + int(seconds * 1e9), build_transform((seconds, 1, 0), (0, 0, 0, 1)), ""
            )
    truth = read_truth(tmp_path / "bag", STAMPS, "mocap")
    assert truth.scored.tolist() == [1, 1, 0, 0]
    assert truth.xy[:2] == pytest.approx(np.array([[0, 1], [0.1, 1]]), abs=1e-5)
    with pytest.raises(NlosError, match="name the topic"):
        read_truth(tmp_path / "bag", STAMPS)
