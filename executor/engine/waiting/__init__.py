"""A caller's wait for its turn."""
