import zipfile

import cv2
import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    assert_same_events,
    concatenate_events,
    create_random_events,
    shift_events,
    write_text_directory,
)

from event_recon_ros import InputError, open_recording

EVENTS = create_random_events(1500, 20 * MS, start_ns=3 * S)


def write_text(tmp_path, row, head="", events=EVENTS, line_end="\n", name="events.csv"):
    lines = []
    for t, x, y, p in zip(*(column.tolist() for column in events.columns()), strict=True):
        seconds = f"{t // S}.{t % S:09d}"
        times = {
            "s": seconds,
            "comma": seconds.replace(".", ","),
            "ms": t / MS,
            "us": t // 1000,
            "ns": t,
        }
        lines.append(row.format(**times, x=x, y=y, p=p, bit=int(p > 0), on=p > 0, n=len(lines)))
    path = tmp_path / name
    path.write_bytes((head + line_end.join(lines) + line_end).encode())
    return path


@pytest.mark.parametrize(
    ("row", "head", "line_end"),
    [
        ("{s} {x} {y} {bit}", "", "\n"),
        ("{s} {x} {y} {p}", "96 64\n", "\r\n"),
        ("{x},{y},{bit},{us}", "", "\n"),
        ("{x}\t{y}\t{s}\t{on}", "", "\r"),
        ("{comma};{x};{y};{bit}", "\ufeffMy recording\n\nTime;X;Y;Polarity\n", "\r\n;;;\r\n"),
        ("  {s}   {x:4}   {y:4}  {p:2} ", "# timestamp x y polarity\n", "\n\n"),
        ('"{y}","{x}","{ms}","{on}"', '"Y","X","Time (ms)","On"\n', "\n"),
        ("{n},{us},{x},{y},{bit}", "t,x,y,p\n", "\n"),
        ("{s} {x} {y} {bit}", "# columns: t x y p\n", "\n"),
        ("{n},{ns},{x},{y},{bit}", ",t_ns,x,y,p\n", "\n"),
        ("{us:.18e} {x:.18e} {y:.18e} {p:.18e}", "", "\n"),
        ("{us}, {x}, {y}, {bit},", "t, x, y, p,\n", "\n# a comment\n"),
    ],
)
def test_text_as_people_save_it_gives_the_same_events(tmp_path, row, head, line_end):
    recording = open_recording(write_text(tmp_path, row, head, line_end=line_end))
    assert_same_events(concatenate_events(recording.events()), EVENTS)
    assert (recording.width, recording.height) == (96, 64)


@pytest.mark.parametrize("time", ["{s}", "{us}", "{ns}"])
def test_epoch_times_keep_their_precision(tmp_path, time):
    events = shift_events(EVENTS, EPOCH_NS)
    path = write_text(tmp_path, time + " {x} {y} {p}", events=events)
    assert_same_events(concatenate_events(open_recording(path).events()), events)


@pytest.mark.parametrize(
    ("row", "option"),
    [
        ("{ns} {x} {y} {p}", {"time_unit": "ns"}),
        ("{ms} {x} {y} {p}", {"time_unit": "ms"}),
        ("{n} {s} {x} {y} {p}", {"columns": "n,t,x,y,p"}),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(tmp_path, row, option):
    events = create_random_events(1500, 20 * MS)
    path = write_text(tmp_path, row, events=events)
    with pytest.raises(InputError, match=f"set {next(iter(option))}"):
        open_recording(path)
    assert_same_events(concatenate_events(open_recording(path, **option).events()), events)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3.1 5 5 3", "not 3"),
        ("3.1 5 five 1", "five"),
        ("3.1 5.5 5 1", "5.5"),
        ("3.1 5 5", "3.1 5 5"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    path = write_text(tmp_path, "{s} {x} {y} {bit}")
    path.write_text(path.read_text() + f"{row}\n3.2 1 1 1\n")
    with pytest.raises(InputError, match=rf"events\.csv.*{cause}"):
        list(open_recording(path).events())


def test_a_last_line_cut_short_is_skipped_with_a_warning(tmp_path, caplog):
    path = write_text(tmp_path, "{s} {x} {y} {bit}")
    path.write_bytes(path.read_bytes()[:-4])
    assert_same_events(concatenate_events(open_recording(path).events()), EVENTS[:-1])
    assert "cut short" in caplog.text


def test_start_seeks_without_reading_what_it_skips(tmp_path):
    events = create_random_events(250_000, 10 * S)
    path = write_text(tmp_path, "{s} {x} {y} {bit}", "96 64\n", events)
    text = path.read_bytes()
    path.write_bytes(text[:1_500_000] + b"junk" + text[1_500_000:])
    actual = concatenate_events(open_recording(path, start=8).events())
    assert_same_events(actual, events[events.t >= events.t[0] + 8 * S])


def test_a_zipped_text_file_opens(tmp_path):
    with zipfile.ZipFile(tmp_path / "events.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_text(tmp_path, "{s} {x} {y} {bit}", "240 180\n"), "inside.txt")
    recording = open_recording(tmp_path / "events.zip")
    assert_same_events(concatenate_events(recording.events()), EVENTS)
    assert (recording.width, recording.height) == (240, 180)


def test_a_directory_needs_only_its_events(tmp_path, small_stream):
    directory = write_text_directory(tmp_path / "scene", small_stream)
    recording = open_recording(directory)
    assert recording.calibration == small_stream[0]
    np.testing.assert_allclose(
        next(recording.poses()).matrix, small_stream[1][0][0].matrix, atol=1e-8
    )
    (directory / "calib.txt").unlink()
    (directory / "groundtruth.txt").unlink()
    bare = open_recording(directory, width=128, height=100)
    assert (bare.calibration, list(bare.poses()), bare.width) == (None, [], 128)


def test_named_columns_of_words_or_of_nothing_are_skipped(tmp_path):
    path = write_text(tmp_path, "left eye,{s},,{x},{y},{bit}", "camera,t,,x,y,p\n")
    assert_same_events(concatenate_events(open_recording(path).events()), EVENTS)


@pytest.mark.parametrize("first_row", ["NaN,1,2,1", ",1,2,1", "about 3,1,2,1", "#DIV/0!,1,2,1"])
def test_a_damaged_first_row_is_not_taken_for_a_title(tmp_path, first_row):
    with pytest.raises(InputError, match="line 2"):
        open_recording(write_text(tmp_path, "{s},{x},{y},{bit}", f"t,x,y,p\n{first_row}\n"))


def test_a_repeated_header_and_trailing_nul_bytes_are_skipped(tmp_path, caplog):
    path = write_text(tmp_path, "{s},{x},{y},{bit}", "t,x,y,p\n")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:700], lines[0], *lines[700:]]) + bytes(3 << 20))
    assert_same_events(concatenate_events(open_recording(path).events()), EVENTS)
    assert "cut short" in caplog.text
    path.write_bytes(path.read_bytes() + lines[-1])
    with pytest.raises(InputError, match="corrupt before its end"):
        open_recording(path)


def test_a_quoted_comma_is_a_decimal_point_unless_it_may_group_thousands(tmp_path):
    path = write_text(tmp_path, '"{comma}",{x},{y},{bit}')
    assert_same_events(concatenate_events(open_recording(path).events()), EVENTS)
    path.write_text('t,x,y,p\n"3,811",1,2,1\n"3,820",2,3,0\n')
    with pytest.raises(InputError, match=r"line 2.*thousands"):
        open_recording(path)


def test_utf16_is_rejected_with_the_required_encoding(tmp_path):
    path = write_text(tmp_path, "{s}\t{x}\t{y}\t{bit}")
    path.write_text(path.read_text(), "utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        open_recording(path)


def test_milliseconds_in_a_directory_are_not_read_as_seconds(tmp_path):
    write_text(tmp_path, "{ms} {x} {y} {bit}", name="events.txt")
    with pytest.raises(InputError, match="set time_unit"):
        open_recording(tmp_path)


def test_a_missing_image_does_not_shift_the_reference_indices(tmp_path, caplog):
    write_text(tmp_path, "{s} {x} {y} {bit}", name="events.txt")
    (tmp_path / "images.txt").write_text("".join(f"3.00{i} {i}.png\n" for i in range(4)))
    for index in (0, 2, 3):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.zeros((64, 96), np.uint8))
    ones = np.ones((1, 64, 96))
    np.savez(tmp_path / "reference.npz", frame=[2], depth=ones, valid=ones)
    assert [frame.t for frame in open_recording(tmp_path).depths()] == [3002 * MS]
    assert "1 of the 4 images" in caplog.text


def test_an_unnamed_last_column_is_not_taken_for_a_row_index(tmp_path):
    with pytest.raises(InputError, match="set columns"):
        open_recording(write_text(tmp_path, "{us},{x},{y},{bit},0", "t,x,y,p\n"))


@pytest.mark.parametrize(
    "head", ["%geometry:640,480\r\n", "t,y@480,x@640,on\n", "% width 640\n% height 480\n"]
)
def test_a_stated_size_is_used(tmp_path, head):
    recording = open_recording(write_text(tmp_path, "{us},{y},{x},{bit}", head))
    assert (recording.width, recording.height) == (640, 480)
