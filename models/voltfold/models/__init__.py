"""The mathematics: projected differential equations and the grid surrogates."""
