"""The routes. They only translate between HTTP and the rest of the service."""
