"""The HTTP API. Routes only translate; start at `app`."""
