"""From a response to stored calls: their keys, and the first commit."""
