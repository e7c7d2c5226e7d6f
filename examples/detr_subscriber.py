"""Runs DETR on the node's images, and prints one line of JSON per image.

    pip install transformers timm pillow
    python3 examples/detr_subscriber.py --ros-args -r image:=/event_recon/image

The network is downloaded on first use.
"""

import json
from contextlib import suppress

import numpy as np
import PIL.Image
import rclpy
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import Image
from transformers import pipeline


def main():
    detector = pipeline("object-detection", "facebook/detr-resnet-50")
    detector.image_processor.size = {"shortest_edge": 480, "longest_edge": 800}

    def detect_objects(message):
        pixels = np.frombuffer(message.data, np.uint8).reshape(message.height, message.width, -1)
        detections = detector(PIL.Image.fromarray(pixels.squeeze()).convert("RGB"), threshold=0.7)
        stamp = message.header.stamp
        print(
            json.dumps({"t_ns": stamp.sec * 10**9 + stamp.nanosec, "found": detections}), flush=True
        )

    rclpy.init()
    node = rclpy.create_node("detr")
    # With a queue depth of 1, a slow detector always receives the newest image.
    node.create_subscription(Image, "image", detect_objects, 1)
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()
