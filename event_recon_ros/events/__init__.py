"""Event batches, validation, filtering, buffering and stacking."""
