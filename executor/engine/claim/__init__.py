"""From a pending call to a running one: the checks, and the second commit."""
