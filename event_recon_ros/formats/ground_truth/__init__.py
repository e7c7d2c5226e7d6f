"""Sources of ground truth poses, flow and depth."""
