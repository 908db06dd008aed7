"""A trained model: its units, its card, its file and how far it can be trusted."""
