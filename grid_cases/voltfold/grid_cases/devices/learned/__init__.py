"""Models whose parameters are weights. Only training makes them; no grid can state one."""
