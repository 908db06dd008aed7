"""The plant controllers of grid-following inverters, which order their power."""
