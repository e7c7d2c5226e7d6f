"""Events stored as columns: one rule for names, order and time unit, whatever the container."""
