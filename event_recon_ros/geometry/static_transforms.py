"""The fixed transforms between a robot's frames, as published on `/tf_static`."""

import numpy as np


class StaticTransformTree:
    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, np.ndarray]] = {}

    def add(self, parent: str, child: str, child_to_parent: np.ndarray) -> None:
        self._parents[child.strip("/")] = parent.strip("/"), child_to_parent

    def lookup_optical_transform(self, body_frame: str, camera_frame: str) -> np.ndarray | None:
        """Return the 4 x 4 transform from the optical frame to `body_frame`, or None if unknown.

        A `camera_frame` that ends in `_link` has body axes, and is never used as the optical frame.
        """
        body_frame, camera_frame = body_frame.strip("/"), camera_frame.strip("/")
        # Some drivers name the camera's body frame, whose optical frame has a suffix (REP 103).
        stem = camera_frame.removesuffix("_link")
        names = (f"{stem}_optical_frame", f"{stem}_optical", camera_frame)
        optical = next((name for name in names if name in self._parents), camera_frame)
        (root, to_root), (body_root, body_to_root) = map(self._find_root, (optical, body_frame))
        has_body_axes = optical.endswith("_link") and "optical" not in optical
        if body_frame and root == body_root and not has_body_axes:
            return np.linalg.inv(body_to_root) @ to_root
        return np.eye(4) if "optical" in body_frame and body_frame.startswith(stem) else None

    def _find_root(self, frame: str) -> tuple[str, np.ndarray]:
        matrix = np.eye(4)
        for _ in self._parents:  # bounded, in case the frames form a loop
            if frame not in self._parents:
                break
            frame, step = self._parents[frame]
            matrix = step @ matrix
        return frame, matrix
