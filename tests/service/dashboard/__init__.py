"""A package, so that its tests share one browser and one server, and both end with them."""
