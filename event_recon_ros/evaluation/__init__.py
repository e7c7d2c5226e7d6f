"""Quality scores."""
