"""Codecs for event encodings and serialized ROS messages."""
