"""Optical flow estimation."""
