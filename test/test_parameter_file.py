"""The parameter file is the reference for the settings, so it must agree with them."""

from pathlib import Path

import yaml

from event_recon_ros.node_options import NODE_DEFAULTS, NODE_FIELDS

ROOT = Path(__file__).parents[1]


def test_the_parameter_file_holds_every_default_with_its_description():
    text = (ROOT / "config" / "reconstruct.yaml").read_text()
    # ROS cannot read an empty list, so an empty string represents one.
    expected = {
        name: list(value) or "" if isinstance(value, tuple) else value
        for name, value in NODE_DEFAULTS.items()
    }
    assert yaml.safe_load(text)["/**"]["ros__parameters"] == expected
    comments = " ".join(text.replace("#", " ").split())
    assert [spec.name for spec in NODE_FIELDS if spec.metadata["description"] not in comments] == []
