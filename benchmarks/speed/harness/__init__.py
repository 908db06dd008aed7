"""What the parts of the speed benchmark share: clients, timing, the cache and the report."""
