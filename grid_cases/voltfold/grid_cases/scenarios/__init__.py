"""Disturbances: events, the networks that they lead through, and seeded samples of them."""
