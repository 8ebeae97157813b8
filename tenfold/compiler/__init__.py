"""Takes a request to a model: its options, plugins, passes and cache key."""
