"""Renders the README's animation from the demo."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from event_recon_ros import Settings, reconstruct
from event_recon_ros.export.visualization import add_captions, render_preview
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.simulation.recording import demo_recording

if __name__ == "__main__":
    results = list(
        reconstruct(
            demo_recording(RecordingOptions(duration=4.5)),
            Settings(outputs="image,flow,depth,stack"),
        )
    )
    images = []
    for result in results[30::2]:
        strip = np.hstack([cv2.cvtColor(result.stack, cv2.COLOR_GRAY2BGR), render_preview(result)])
        resized = cv2.resize(strip, None, fx=0.65, fy=0.65, interpolation=cv2.INTER_AREA)
        images.append(
            Image.fromarray(add_captions(resized, ["events", "image", "flow", "depth"])[..., ::-1])
        )
    path = Path(__file__).parents[1] / "docs" / "demo.webp"
    images[0].save(path, save_all=True, append_images=images[1:], duration=66, loop=0, quality=50)
