"""PSS/E's dynamic data: its `records`, the `models` that they state, and the units they make."""
