"""The electrical controls of grid-following inverters, which command their currents."""
