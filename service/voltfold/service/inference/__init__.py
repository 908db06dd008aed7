"""Runs requests on the engines: dispatching, batching, workers and the encoding of results."""
