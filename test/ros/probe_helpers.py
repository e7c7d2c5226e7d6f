"""Publishes through the probe, and decodes the messages that it has received."""

import numpy as np
from builders import S, split_events

from event_recon_ros import Pose
from event_recon_ros.formats.codecs.common_messages import get_stamp_ns
from event_recon_ros.formats.codecs.event_array import encode_event_array
from event_recon_ros.formats.codecs.serialization import EventMessage

LAYOUTS = {
    "mono8": ("u1", 1),
    "mono16": ("u2", 1),
    "rgb8": ("u1", 3),
    "bgr8": ("u1", 3),
    "32FC1": ("f4", 1),
    "32FC2": ("f4", 2),
}


def create_event_publisher(probe, topic="/dvs/events", reliable=False):
    from dvs_msgs.msg import EventArray

    return probe.create_input_publisher(EventArray, topic, reliable)


def publish_static_transforms(probe, *links):
    """Each link is (parent, child, matrix)."""
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from tf2_msgs.msg import TFMessage

    from event_recon_ros.ros.messages import build_transform

    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    transforms = [
        build_transform(Pose(0, matrix, world=parent), child) for parent, child, matrix in links
    ]
    probe.create_publisher(TFMessage, "/tf_static", qos).publish(TFMessage(transforms=transforms))


def subscribe_static_transforms(probe):
    """Return a dictionary that receives each transform under its child frame."""
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from tf2_msgs.msg import TFMessage

    links = {}
    probe.create_subscription(
        TFMessage,
        "/tf_static",
        lambda message: links.update({link.child_frame_id: link for link in message.transforms}),
        QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL),
    )
    return links


def call_service(probe, service_type, name, **fields):
    name = f"/event_recon/{name}"
    client = next((client for client in probe.clients if client.srv_name == name), None)
    client = client or probe.create_client(service_type, name)
    probe.wait_until(lambda: client.service_is_ready() and probe.diagnostics)
    future = client.call_async(service_type.Request(**fields))
    probe.wait_until(future.done)
    return future.result()


def set_parameter(probe, name, value):
    from rcl_interfaces.srv import SetParameters
    from rclpy.parameter import Parameter

    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return call_service(probe, SetParameters, "set_parameters", parameters=parameters).results[0]


def change_state(probe, *transition_names):
    from lifecycle_msgs.msg import Transition
    from lifecycle_msgs.srv import ChangeState

    for name in transition_names:
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        assert call_service(probe, ChangeState, "change_state", transition=transition).success


def wait_for_connection(probe, publisher):
    """Wait for a whole diagnostics period after the match, so that the node has matched too."""
    probe.wait_until(publisher.get_subscription_count)
    report_count = len(probe.received_messages["diagnostics"])
    probe.wait_until(lambda: len(probe.received_messages["diagnostics"]) > report_count + 1)


def build_event_packets(publisher, events, count, size=(96, 64), header_offset_ns=0, frame_id=""):
    for part in split_events(events, range(count, len(events), count)):
        message = EventMessage(int(part.t[0]) + header_offset_ns, frame_id, *size, part)
        yield (part.t[-1] - events.t[0]) / S, publisher, encode_event_array(message)


def publish_with_backpressure(probe, script, event_publisher, shift_s=0.033):
    """Publish (second, publisher, message) rows in bursts, and wait for each due frame.

    The node's input is then the same however loaded the machine is.
    """
    for event_time_s, publisher, message in script:
        publisher.publish(message)
        if publisher is event_publisher:
            due_s = event_time_s // shift_s * shift_s
            probe.wait_until(lambda due_s=due_s: _get_output_time_s(probe, shift_s) > due_s - 1e-7)


def _get_output_time_s(probe, shift_s):
    """The latest image's time after the first event, which the first image follows by `shift_s`."""
    images = probe.received_messages["image"]
    return (get_stamp_ns(images[-1]) - get_stamp_ns(images[0])) / S + shift_s if images else 0


def decode_image(message):
    dtype, channels = LAYOUTS[message.encoding]
    assert message.step * message.height == len(message.data)
    return (
        np.frombuffer(message.data, dtype)
        .reshape(message.height, message.width, channels)
        .squeeze()
    )


def get_stamps_ns(probe, topic):
    return np.array([get_stamp_ns(message) for message in probe.received_messages[topic]])


def wait_for_events(probe, count):
    """Wait until the node has processed `count` events and is idle."""
    probe.wait_until(lambda: probe.diagnostics.get("events") == str(count))
    probe.wait_until_idle()
    assert probe.diagnostics["lost_events"] == probe.diagnostics["stray_events"] == "0"


def check_slider_depth(probe, offset_ns=0):
    wait_for_events(probe, 1_078_541)
    for topic in ("image", "flow", "depth/image"):
        times_s = (get_stamps_ns(probe, topic) - offset_ns) / 1e9
        assert len(times_s) > 30
        assert (np.diff(times_s) > 0).all()
        assert 0 < times_s[0] < times_s[-1] < 3.5
        assert all(message.header.frame_id for message in probe.received_messages[topic])
    image, flow, depth = (
        [decode_image(message) for message in probe.received_messages[topic][10:]]
        for topic in ("image", "flow", "depth/image")
    )
    assert np.shape(image)[1:] == (180, 240)
    assert np.std(image) > 15
    assert -160 < np.nanmedian(np.array(flow)[..., 0]) < -40
    assert 0.6 < np.nanmedian(depth) < 2
