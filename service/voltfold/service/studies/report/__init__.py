"""A finished study as one HTML page, to print and to hand on."""
