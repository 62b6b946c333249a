import shutil

import numpy as np
import pytest

from footage import CLIP, create_camera_info, create_image, get_clip_indices, get_stamp, write_bag
from nlos_perception.errors import NlosError
from nlos_perception.inputs.clock import StampValidator
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter

TOPIC, INDICES = "/camera/image_raw", list(range(len(CLIP)))
WRONG_UNITS = [
    lambda stamp: stamp // 10**9 * 10**9 + stamp % 10**9 // 1000,
    lambda stamp: stamp // 10**9 * 10**9 + stamp % 10**9 // 10**6,
    lambda stamp: stamp // 10**9 * 10**9,
    lambda stamp: stamp // 1000,
    lambda stamp: stamp % 10**11 * 1000 + 1,
]


def create_records(indices, shift=0):
    return [(TOPIC, get_stamp(i), create_image(get_stamp(i), CLIP[i] + shift)) for i in indices]


@pytest.mark.parametrize("corrupt_stamp", [*WRONG_UNITS, lambda _: 10**9])
def test_invalid_stamps_are_replaced_by_receive_times(tmp_path, caplog, corrupt_stamp):
    times = [get_stamp(index + 10) for index in INDICES]
    path = write_bag(
        tmp_path / "bag",
        [(TOPIC, t, create_image(corrupt_stamp(t), p)) for t, p in zip(times, CLIP, strict=True)],
    )
    assert [frame.stamp for frame in Recording(path)] == times
    assert caplog.text.count("recorder's times are used") == 1


@pytest.mark.parametrize("corrupt_stamp", WRONG_UNITS)
def test_wrong_stamp_unit_is_detected_live_within_a_second(corrupt_stamp):
    validator = StampValidator()
    assert [validator.validate_stamp(corrupt_stamp(get_stamp(i)), get_stamp(i)) for i in range(40)][26:] == [
        get_stamp(i) for i in range(26, 40)
    ]


@pytest.mark.parametrize(
    "stamps",
    [
        [get_stamp(min(i, 3)) for i in range(40)],  # a camera that hangs
        [get_stamp(0)] * 40,
        [get_stamp(0)] * 8 + [get_stamp(i) for i in range(37, 69)],  # and one that starts late
        [get_stamp(i % 20) for i in range(40)],
        [get_stamp(25 * i) for i in range(40)],
        [get_stamp(i) - get_stamp(-1) for i in range(40)],
    ],
)
def test_plausible_stamps_are_kept(stamps):
    validator = StampValidator()
    assert [validator.validate_stamp(stamp, get_stamp(i)) for i, stamp in enumerate(stamps)] == stamps


def test_out_of_order_frames_are_sorted_but_a_loop_is_kept(tmp_path):
    order = [0, 2, 1, 3, 6, 4, 5, *INDICES[7:]] * 2
    path = write_bag(
        tmp_path / "bag",
        [(TOPIC, get_stamp(n), create_image(get_stamp(i), CLIP[i])) for n, i in enumerate(order)],
    )
    assert get_clip_indices(Recording(path)) == INDICES * 2


def write_merged_bag(tmp_path, *parts):
    (directory := tmp_path / "all").mkdir()
    for index, (storage, messages) in enumerate(parts):
        bag = write_bag(tmp_path / f"part{index}", messages, storage)
        shutil.copy(next(bag.glob("part*")), directory)
    return directory


@pytest.mark.parametrize(
    "parts",
    [
        (INDICES, INDICES),
        (INDICES[12:], INDICES[:12]),
        (INDICES[:15], INDICES[10:]),
        (INDICES, INDICES[5:9]),
        (sorted(INDICES * 2), [0]),
    ],
)
def test_bag_files_are_merged_by_time_without_duplicates(tmp_path, parts):
    recording = Recording(
        write_merged_bag(tmp_path, ("MCAP", create_records(parts[0])), ("SQLITE3", create_records(parts[1])))
    )
    assert get_clip_indices(recording) == INDICES and recording.frame_count == len(INDICES)


def test_different_recordings_of_the_same_time_are_not_mixed(tmp_path):
    with pytest.raises(NlosError, match="different recordings"):
        Recording(
            write_merged_bag(
                tmp_path, ("MCAP", create_records(INDICES)), ("MCAP", create_records(INDICES, shift=1))
            )
        )


@pytest.mark.parametrize(
    ("topic", "is_used"),
    [("/odom", False), ("/goal_pose", False), ("/amcl_pose", False), ("/robot/camera/pose", True)],
)
def test_only_the_camera_pose_topic_is_used_by_default(tmp_path, caplog, topic, is_used):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write_pose(topic, 5, np.eye(4), "map", np.eye(6))
        bag.write_image(TOPIC, 5, CLIP[0])
    assert (next(iter(Recording(tmp_path / "bag"))).pose is not None) == is_used
    assert (topic in caplog.text) != is_used
    assert np.array_equal(
        next(iter(Recording(tmp_path / "bag", pose_topic=topic))).pose_covariance, np.eye(6)
    )


@pytest.mark.parametrize("binning", [(0, 0), (2, 2), (2, 1)])
def test_region_of_interest_is_padded_to_the_calibrated_frame(tmp_path, binning):
    (binning_x, binning_y), messages = (max(n, 1) for n in binning), []
    for index, (x, y) in enumerate([(8, 4), (16, 12)]):
        sent = CLIP[0][y : y + 32 : binning_y, x : x + 40 : binning_x]
        messages += [
            (
                "/camera/camera_info",
                get_stamp(index),
                create_camera_info(get_stamp(index), (x, y, 32, 40), binning),
            )
        ]
        messages += [(TOPIC, get_stamp(index), create_image(get_stamp(index), sent))]
    path = write_bag(tmp_path / "bag", messages)
    for frame, (x, y) in zip(Recording(path, transfer="linear"), [(4, 2), (8, 6)], strict=True):
        roi_mask = np.zeros((24, 32), bool)
        roi_mask[y : y + 16, x : x + 20] = True
        assert np.array_equal(frame.image.get_clipped_fraction((32, 24)), ~roi_mask)
        assert 255 * frame.image.to_linear((32, 24))[roi_mask] == pytest.approx(
            CLIP[0][::2, ::2][roi_mask], abs=0.6
        )
    assert next(iter(Recording(path, uncrop=False))).image.size == (40 // binning_x, 32 // binning_y)
