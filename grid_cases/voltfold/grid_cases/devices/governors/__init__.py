"""Turbines with their speed governors. Each sets `mechanical_power`."""
