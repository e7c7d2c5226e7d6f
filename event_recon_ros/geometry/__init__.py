"""Calibration, poses, static transforms and egomotion."""
