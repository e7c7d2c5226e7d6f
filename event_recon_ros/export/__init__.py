"""Results as images, videos, tables and bags."""
