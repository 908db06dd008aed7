"""What every request passes on its way to a route. `app.py` has the order."""
