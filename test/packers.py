"""Packs events into sensors' words one at a time, from the formats' descriptions alone."""

import struct
from itertools import groupby

import numpy as np

PADDING = 0x9999


def to_rows(events):
    t, x, y, p = events.columns()
    return list(
        zip((t // 1000).tolist(), x.tolist(), y.tolist(), (p > 0).astype(int).tolist(), strict=True)
    )


def group_runs(events, axis, width):
    """Events that share a time, a polarity and a line, and lie in rising order within `width`."""
    line_axis = 3 - axis
    for (t_us, line, on), rows in groupby(
        to_rows(events), lambda row: (row[0], row[line_axis], row[3])
    ):
        run = []
        for position in (row[axis] for row in rows):
            if run and not run[-1] < position < run[0] + width:
                yield t_us, line, on, run
                run = []
            run.append(position)
        yield t_us, line, on, run


def build_mask(run):
    return sum(1 << position - run[0] for position in run)


def pack_evt3(events):
    words, high = [], None
    for t_us, y, on, run in group_runs(events, axis=1, width=20):
        # A sensor sends every step of the high time, with or without events.
        for high in range(t_us >> 12 if high is None else high, (t_us >> 12) + 1):  # noqa: B020
            words.append(0x8000 | high & 0xFFF)
        words += [0x6000 | t_us & 0xFFF, y]
        if len(run) == 1:
            words.append(0x2000 | on << 11 | run[0])
        else:
            mask = build_mask(run)
            words += [0x3000 | on << 11 | run[0], 0x4000 | mask & 0xFFF, 0x5000 | mask >> 12]
    return np.array(words, "<u2")


def pack_evt2(events):
    words = [
        word
        for t_us, x, y, on in to_rows(events)
        for word in (8 << 28 | t_us >> 6 & 0xFFFFFFF, on << 28 | (t_us & 63) << 22 | x << 11 | y)
    ]
    return np.array(words, "<u4")


def pack_evt21(events, swapped=False):
    halves = []
    for t_us, y, on, run in group_runs(events, axis=1, width=32):
        head = on << 28 | (t_us & 63) << 22 | run[0] << 11 | y
        halves += [(0, 8 << 28 | t_us >> 6 & 0xFFFFFFF), (build_mask(run), head)]
    return np.array(halves, "<u4")[:, :: -1 if swapped else 1].copy().view("<u8").ravel()


def pack_libcaer_cmp(events):
    words = []
    for t_us, x, on, run in group_runs(events, axis=2, width=8):
        words += [t_us >> 12, 0x1000 | t_us & 0xFFF, 0x2000 | x]
        position = on << 11 | run[0]
        words += (
            [0x3000 | position] if len(run) == 1 else [0x4000 | position, 0x5000 | build_mask(run)]
        )
    return np.array(words, "<u2")


def pack_libcaer(events):
    rows = [(x << 17 | y << 2 | on << 1 | 1, t_us % 2**31) for t_us, x, y, on in to_rows(events)]
    return np.array(rows, "<u4")


def pack_mono(events):
    return np.array(
        [on << 63 | y << 48 | x << 32 | t_us * 1000 for t_us, x, y, on in to_rows(events)], "<u8"
    )


def pack_dat(events):
    rows = [(t_us % 2**32, on << 28 | y << 14 | x) for t_us, x, y, on in to_rows(events)]
    return b"% Version 2\n% Width 96\n% Height 64\n\x0c\x08" + np.array(rows, "<u4").tobytes()


def pack_nmnist(events):
    return bytes(
        byte
        for t_us, x, y, on in to_rows(events)
        for byte in (x, y, *(on << 23 | t_us).to_bytes(3, "big"))
    )


def pack_evt4(events):
    words = []
    for t_us, y, on, run in group_runs(events, axis=1, width=32):
        fields = (t_us & 63) << 22 | run[0] << 11 | y
        words.append(0xE << 28 | t_us >> 6 & 0xFFFFFFF)
        if len(run) == 1:
            words.append(0xA + on << 28 | fields)
        else:
            words += [0xC + on << 28 | fields, build_mask(run)]
    return np.array(words, "<u4")


def pack_aedat2(events, size=(240, 180), chip="eu.seebetter.ini.chips.davis.DAVIS240C"):
    header = "#!AER-DAT2.0\r\n" + (f"# AEChip: {chip}\r\n" if chip else "")
    records = []
    for t_us, x, y, on in to_rows(events):
        x, y = size[0] - 1 - x, size[1] - 1 - y
        address = y << 8 | x << 1 | 1 - on if "DVS128" in chip else y << 22 | x << 12 | on << 11
        records.append((address, t_us % 2**32))
    return header.encode() + np.array(records, ">u4").tobytes()


def pack_aedat3(events, packet_event_count=100):
    content = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    records = enumerate(zip(events.t // 1000 >> 31, pack_libcaer(events), strict=True))
    for (_, overflow), group in groupby(records, lambda r: (r[0] // packet_event_count, r[1][0])):
        rows = [record.tobytes() for _, (_, record) in group]
        content += struct.pack("<hh6i", 1, 1, 8, 4, overflow, *[len(rows)] * 3) + b"".join(rows)
    return content


def pack_ecf(events, mode):
    """One chunk. `mode` is 2 for packed y, x and p, 1 for packed x and p, and 0 for masks."""
    t_us, x, y, on = zip(*to_rows(events), strict=True)
    content, previous_us = struct.pack("<IQ", len(events) << 2 | mode, t_us[0]), t_us[0]
    for time_us, group in groupby(t_us):
        step, previous_us = time_us - previous_us, time_us
        if step >= 15:
            content += bytes(0xF0 | step >> bit & 15 for bit in range(0, step.bit_length(), 4))
            step = 0
        content += pack_ecf_run(step, len(list(group)), "B", 4)
    if mode == 2:
        values = [row << 12 | column << 1 | p for row, column, p in zip(y, x, on, strict=True)]
        return content + pack_ecf_quadruples(values, "I")
    content += b"".join(pack_ecf_run(row, len(list(run)), "H", 5) for row, run in groupby(y))
    if mode == 1:
        values = [column << 1 | p for column, p in zip(x, on, strict=True)]
        return content + pack_ecf_quadruples(values, "H")
    words, previous_x = [], None
    for column in x:
        if words and previous_x < column <= (words[-1] >> 5) + 5:
            words[-1] |= 1 << 5 - (column - (words[-1] >> 5))
        else:
            words.append(column << 5)
        previous_x = column
    content += np.array(words, "<u2").tobytes()
    return content + b"".join(pack_ecf_run(p, len(list(run)), "B", 7) for p, run in groupby(on))


def pack_ecf_run(value, length, code, length_bits):
    escape = 2**length_bits - 1
    word = struct.pack(f"<{code}", value << length_bits | min(length, escape))
    return word + (struct.pack("<H", length) if length >= escape else b"")


def pack_ecf_quadruples(values, code):
    quarter, content = 2 * struct.calcsize(code), b""
    for start in range(0, len(values), 4):
        a, b, c, d = [*values[start : start + 4], 0, 0, 0][:4]
        b_high, b_low = divmod(b, 1 << quarter)
        c_high, c_low = divmod(c, 1 << 2 * quarter)
        words = a << quarter | b_low, b_high << 2 * quarter | c_low, c_high << 3 * quarter | d
        content += struct.pack(f"<3{code}", *words)
    return content
