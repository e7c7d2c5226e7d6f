"""Moving 3D scenes and the event sensor that watches them."""
