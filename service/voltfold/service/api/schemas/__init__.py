"""The shapes of requests and replies that only the HTTP API has."""
