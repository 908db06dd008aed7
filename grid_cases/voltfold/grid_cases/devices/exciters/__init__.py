"""Excitation systems with their voltage regulators. Each sets `field_voltage`."""
