"""Drives the live node for ten minutes through lost messages, loops, restarts and overload.

It needs ROS 2, this package and event_camera_msgs sourced.
"""

import argparse
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from event_recon_ros import Events, Settings
from event_recon_ros.benchmark.ros.node_timing import (
    NAMESPACE,
    get_event_message_type,
    start_node_and_probe,
)
from event_recon_ros.benchmark.streams import STEP_NS, simulate_stream
from event_recon_ros.benchmark.timing import read_memory_mb
from event_recon_ros.export.tables import format_markdown_table
from event_recon_ros.formats.codecs.event_packet import encode_event_packet
from event_recon_ros.formats.codecs.evt3 import HIGH_NS, HIGHS_PER_WRAP, TIME_HIGH, encode_evt3
from event_recon_ros.formats.codecs.serialization import EventMessage
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

STEPS, PHASE_S = 30, 20
PHASES = ("steady", "a third lost", "looping", "restart", "overload", "idle")
# A lap lasts a whole number of EVT3's high time steps, so that only those words change.
LAP_HIGHS = STEPS * STEP_NS // HIGH_NS + 1


class Load(NamedTuple):
    size: tuple[int, int]
    events_per_s: float
    outputs: str
    overload_speed: int


LOADS = {"small": Load((346, 260), 5e5, "image,flow", 8), "hd": Load((1280, 720), 1e7, "image", 2)}


def generate_script(phase, load, packets, publisher, position):
    """`position` holds the laps and messages so far, and persists across phases."""
    speed, lap_ns = load.overload_speed if phase == "overload" else 1, LAP_HIGHS * HIGH_NS
    for lap in range(PHASE_S * speed):
        position["laps"] = 0 if phase == "looping" and lap % 5 == 0 else position["laps"] + 1
        position["messages"] *= position["laps"] > 0
        for events, words, highs in packets:
            position["messages"] += 1
            if phase == "a third lost" and position["messages"] % 3 == 0:
                continue
            shifted_words, high_offset = words.copy(), position["laps"] * LAP_HIGHS % HIGHS_PER_WRAP
            shifted_words[highs] = TIME_HIGH << 12 | (words[highs] + high_offset) % HIGHS_PER_WRAP
            stamp_ns = int(events.t[0]) + position["laps"] * lap_ns
            message = EventMessage(stamp_ns, "", *load.size, events)
            data = encode_event_packet(
                message, position["messages"], payload=shifted_words.tobytes()
            )
            position["events"] += len(events)
            yield (lap * lap_ns + events.t[-1]) / NS_PER_S / speed, publisher, data


def encode_lap(load):
    steps = simulate_stream(*load.size, load.events_per_s, STEPS)[1]
    for events in Events.concatenate([batch for _, batch in steps]).split_packets(
        10 * NS_PER_MS, 10**6
    ):
        words = encode_evt3(events)
        yield events, words, np.flatnonzero(words >> 12 == TIME_HIGH)


def run_soak_test(load, minutes):
    packets, rows = list(encode_lap(load)), {}
    position, publisher = {"laps": 0, "messages": 0, "events": 0}, None
    with start_node_and_probe(Settings(outputs=load.outputs)) as (node, probe):
        for index, phase in enumerate(islice(cycle(PHASES), round(minutes * 60 / PHASE_S))):
            if publisher is None or phase == "restart":
                if publisher:
                    probe.destroy_publisher(publisher)
                publisher = probe.create_input_publisher(
                    get_event_message_type("evt3"), f"{NAMESPACE}/events"
                )
                position |= {"laps": 0, "messages": 0}
                probe.wait_until(publisher.get_subscription_count)
                probe.wait_until_idle()
            for topic in ("image", "flow"):
                probe.received_messages[topic] = MessageCounter()
            probe.publish_script(
                [(PHASE_S, MessageCounter(), None)]
                if phase == "idle"
                else generate_script(phase, load, packets, publisher, position)
            )
            counts = ("latency_ms", "skipped_frames", "lost_events", "lost_messages", "resets")
            rows[f"{index * PHASE_S} s, {phase}"] = {
                "Hz": probe.received_messages["image"].count / PHASE_S,
                "MB": read_memory_mb(node.pid, "VmRSS"),
                **{name: float(probe.diagnostics[name]) for name in counts},
            }
        probe.wait_until_idle()
        print(format_markdown_table(rows, "phase", 1))
        print(f"{position['events']} events sent, and {probe.diagnostics['events']} processed")
        print(f"The peak was {read_memory_mb(node.pid):.0f} MB")


class MessageCounter:
    """Replaces a message list or a publisher: it counts messages and discards them."""

    count = 0

    def append(self, message):
        self.count += 1

    def publish(self, message):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("load", choices=LOADS)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    run_soak_test(LOADS[arguments.load], arguments.minutes)
