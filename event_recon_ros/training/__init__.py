"""Training on simulated events."""
