"""Grid surrogates: their devices, engines, training and validation."""
