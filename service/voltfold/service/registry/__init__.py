"""Model versions, their aliases, and promotion to production."""
