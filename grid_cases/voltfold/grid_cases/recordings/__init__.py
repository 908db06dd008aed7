"""Bus voltages recorded by another simulator, or measured."""
