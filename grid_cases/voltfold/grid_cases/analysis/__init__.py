"""Small-signal stability, and projection onto the load equations."""
