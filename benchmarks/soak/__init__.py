"""A long mixed load on one server: see __main__.py."""
