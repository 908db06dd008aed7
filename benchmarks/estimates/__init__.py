"""Parameter estimates: their errors, their intervals and their speed."""
