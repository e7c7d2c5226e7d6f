"""Intrinsic calibration from a board in the reconstructed images."""
