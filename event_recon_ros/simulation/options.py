"""The options of `event-recon simulate`."""

from dataclasses import dataclass

from event_recon_ros.options import Options, option

SCENES = ("handheld", "slide", "shake", "still", "photo", "drive", "fly", "clutter", "fine")


@dataclass(frozen=True)
class Simulation(Options):
    scene: str = option("handheld", "The kind of scene and motion.", SCENES)
    seconds: float = option(5.0, "The duration.", within=(0.05, 36_000))
    width: int = option(346, "The sensor's width.", within=(16, 4096))
    height: int = option(260, "The sensor's height.", within=(16, 4096))
    speed: float = option(90.0, "The approximate image speed, in px/s.", within=(0, 10_000))
    stops: bool = option(False, "Stop now and then, for up to half a minute.")
    photos: str = option("", "A directory of photographs to use as textures.")
    fps: float = option(
        30.0, "The rate of the ground truth, or of a directory of images.", within=(0.1, 100_000)
    )
    threshold: float = option(0.25, "The step in log brightness for an event.", within=(0.02, 3))
    noise_hz: float = option(0.1, "Noise events a second at a dark pixel.", within=(0, 1000))
    lag_ms: float = option(
        0.2, "A pixel's delay in bright light. Raise it for a dim scene.", within=(0, 1000)
    )
    hot_pixel_share: float = option(0.0, "The fraction of pixels that are hot.", within=(0, 0.1))
    flicker: float = option(0.0, "The relative amplitude of mains flicker.", within=(0, 1))
    flicker_hz: float = option(100.0, "The flicker's frequency.", within=(1, 2000))
    light_step: float = option(
        1.0, "The factor by which the illumination switches, once a second.", within=(1, 100)
    )
    packet_loss: float = option(
        0.0, "The fraction of 10 ms packets that are lost.", within=(0, 0.99)
    )
    odometry_noise: float = option(
        0.0, "The poses' error in each 10 ms, as a fraction of the motion.", within=(0, 1)
    )
    seed: int = option(0, "Chooses the scene and the noise.")
