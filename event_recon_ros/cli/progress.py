"""A progress bar in seconds of recording time."""

from tqdm import tqdm

from event_recon_ros.formats.recording import Recording
from event_recon_ros.time_units import NS_PER_S


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """Shown on a terminal only."""

    def __init__(self, recording: Recording) -> None:
        self._start_ns = recording.start_ns
        total_s = recording.duration_s
        bar_format = "{l_bar}{bar}| {n:.1f} of {total:.1f} s [{elapsed}<{remaining}]"
        super().__init__(
            total=total_s,
            disable=None,
            bar_format=bar_format if total_s else "{n:.1f} s [{elapsed}]",
        )

    def advance_to(self, t_ns: int) -> None:
        """Move the bar forward to the recording time `t_ns`."""
        elapsed_s = (t_ns - self._start_ns) / NS_PER_S
        self.update(max(0, min(elapsed_s, self.total or elapsed_s) - self.n))
