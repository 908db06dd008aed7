"""Reads the Accept header."""

import re


def prefers(accept: str, media_type: str) -> bool:
    """Whether the client names it, and likes it at least as much as JSON."""
    weights = {}
    for entry in accept.lower().replace(" ", "").split(","):
        weight = re.search(r";q=([01](?:\.[0-9]*)?)", entry)
        weights[entry.partition(";")[0]] = float(weight[1]) if weight else 1.0
    wanted = weights.get(media_type, 0)
    return wanted > 0 and wanted >= weights.get("application/json", 0)
