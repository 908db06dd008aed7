"""The papers' experiments, as `voltfold reproduce` runs them."""
