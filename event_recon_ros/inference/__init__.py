"""Model inference: backends, the predictor and image post-processing."""
