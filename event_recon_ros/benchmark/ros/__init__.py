"""Harnesses that measure the node over DDS."""
