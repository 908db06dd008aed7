"""Grids from PSS/E's RAW and DYR files, against other simulators."""
