"""Metric and relative depth from flow and camera motion."""
