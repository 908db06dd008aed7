"""Everything that talks to people: HTTP routes, workers, the store and the command line."""
