"""Recording readers, one module per format."""
