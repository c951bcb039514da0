import io
import json
from pathlib import Path

import numpy as np
import pytest

from trainer.data.controls.files import ControlSource, read_controls
from trainer.data.controls.signals import aligned, leading_to, resting, signals_of
from trainer.errors import UserError

NUMBERS = [[0.5, -1], [0.25, 2], [0, 3]]
KEYS = {"left": [1, 0, 1], "up": [0, 0, 1]}


def read(name, content):
    if isinstance(content, np.ndarray):
        np.save(stream := io.BytesIO(), content)
        content = stream.getvalue()
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_controls(ControlSource(name))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.npy", np.array(NUMBERS, np.float16)),
        ("x.csv", "0.5,-1\n0.25,2\n0,3\n\n"),
        ("x.csv", "5.0e-01 -1\n0.25 2\n0 3"),
        ("x.csv", "# steer,gas\n0.5,-1\n0.25,2\n0,3\n"),
        ("x.csv", "sep=;\r\nsteer;gas\r\n0,5;-1\r\n0,25;2\r\n0;3\r\n;\r\n".encode("utf-16")),
        ("x.csv", '\ufeff,frame,time,"steer",gas\n0,1,00:00.0,0.5,-1\n1,2,00:00.1, 0.25,2\n2,3,00:00.2,0,3\n'),
        ("x.csv", "My drive,,\nSaved on Monday\n\nsteer,gas\n0.5,-1\n0.25,2\n0,3\n"),
        ("x.tsv", "steer\tgas\n0.5\t-1\n0.25\t2\n0\t3\n"),
        ("x.csv", 'action\n"[0.5, -1]"\n"[0.25, 2]"\n"[0, 3]"\n'),
        ("x.jsonl", "[0.5, -1]\n[0.25, 2]\n\n[0, 3]\n"),
        ("x.jsonl", "".join(json.dumps({"t": t, "action": row}) + "\n" for t, row in enumerate(NUMBERS))),
        ("x.jsonl", "".join(json.dumps({"mouse": {"x": x, "y": y}}) + "\n" for x, y in NUMBERS)),
    ],
)
def test_numbers_as_people_save_them(name, content):
    assert read(name, content).rows.tolist() == NUMBERS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "left,up\nTRUE,false\n0,0\n1,yes\n"),
        ("x.csv", "keys\nleft\n\nUp+left\n"),
        ("x.csv", 'frame,keys\n0,left\n1,none\n2,"left, up"\n'),
        ("x.jsonl", '["left"]\n[]\n["up", "left"]\n'),
        ("x.jsonl", '"left"\nnull\n"up left"\n'),
        ("x.jsonl", '{"keys": ["left"]}\n{"keys": []}\n{"keys": ["left", "up"]}\n'),
        ("x.jsonl", '{"left": true}\n{}\n{"left": 1, "up": true}\n'),
    ],
)
def test_keys_as_people_save_them(name, content):
    recorded = read(name, content)
    assert dict(zip(recorded.names, recorded.rows.T.tolist(), strict=True)) == KEYS


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("x.npy", np.array([[0.0], [np.nan]]), "row 2 is not finite"),
        ("x.npy", np.array([{"a": 1}]), "cannot be used"),
        ("x.npy", np.zeros((3, 2, 2)), "its shape is"),
        ("x.npy", np.zeros((3, 4, 4)), "pose 1 holds no rotation"),
        ("x.npy", np.zeros((3, 300)), "past the limit"),
        ("x.npy", b"", "cannot be used"),
        ("x.csv", "a,b\n1,2\n1,\n", "b in row 2 is missing"),
        ("x.csv", "a\n0.5\n\n0.5\n", "a in row 2 is missing"),
        ("x.csv", "a\n0.5\nnan\n", "a in row 2"),
        ("x.csv", "a\n0.5\n0.7\noops\n", "row 3 is neither a number"),
        ("x.csv", "frame,a\n0,1\n2,1\n", "frame skips at row 2"),
        ("x.csv", "a,a\n0,1\n", "same name"),
        ("x.jsonl", "[1, 2]\n[1, 2, 0.5]\n", "control 3 in row 1 is missing"),
        ("x.jsonl", "[1, NaN]\n", "not finite"),
        ("x.jsonl", "[1]\n{oops\n", "line 2 is not JSON"),
    ],
)
def test_a_doubtful_file_gets_a_reason(name, content, reason):
    with pytest.raises(UserError, match=reason):
        read(name, content)


def test_signals_join_the_keys_of_all_recordings_and_scale_numbers():
    first, second = read("a.csv", "keys,mouse\nup,2\n,4\n"), read("b.csv", "mouse,keys\n6,left\n8,left\n")
    mouse, left, up = signals = signals_of([first, second])
    assert [(one.name, one.is_key) for one in signals] == [("mouse", False), ("left", True), ("up", True)]
    assert (mouse.centre, mouse.scale, mouse.low, mouse.high) == pytest.approx((5, 5**0.5, 2, 8))
    assert (left.centre, up.centre, resting(signals).tolist()) == (0, 0, [5, 0, 0])
    assert aligned(first, signals).tolist() == [[2, 0, 1], [4, 0, 0]]
    with pytest.raises(ValueError, match="no control 'down'"):
        aligned(read("c.csv", "keys,mouse\ndown,1\n"), signals)
    with pytest.raises(ValueError, match="'mouse' is missing"):
        aligned(read("d.csv", "keys\nup\n"), signals)


def test_a_skipped_frames_controls_are_averaged_in():
    assert leading_to(np.arange(9.0)[:, None], [1, 3, 6, 6, 7])[1:, 0].tolist() == [1.5, 4, 6, 6]


def turned(axis, angle):
    """By the matrix exponential's series."""
    cross, term, total = angle * np.cross(np.eye(3), axis), np.eye(3), np.eye(3)
    for power in range(1, 30):
        term = term @ cross / power
        total = total + term
    return total


def test_both_forms_of_poses_give_the_motion_that_made_them():
    random, pose, matrices, rows = np.random.RandomState(0), np.eye(4), [], []
    motions = random.uniform(-0.3, 0.3, (6, 6))
    for motion in motions:
        matrices.append(pose)
        inverse = np.linalg.inv(pose)
        w = (1 + np.trace(inverse[:3, :3])) ** 0.5 / 2
        rows.append([*inverse[:3, 3], *((inverse - inverse.T)[[2, 0, 1], [1, 2, 0]] / (4 * w)), w])
        step = np.eye(4)
        step[:3, :3], step[:3, 3] = turned(motion[3:], 1), motion[:3]
        pose = pose @ step
    for name, poses in (("x.npy", matrices), ("poses.npy", rows)):
        np.testing.assert_allclose(read(name, np.array(poses)).rows, motions[:-1], atol=1e-9)
    assert read("robot.npy", np.array(rows)).rows.shape == (6, 7)


def test_a_pan_to_the_right_is_called_so():
    right = np.eye(4)
    right[:3, :3] = [[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]]  # its forward axis leans to the old right
    recorded = read("x.npy", np.stack([np.eye(4), right]))
    assert recorded.names[recorded.rows[0].argmax()] == "pan right"
