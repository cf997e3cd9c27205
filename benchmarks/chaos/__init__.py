"""Many calls, many faults, and a separate process that counts the effects. See docs/guarantees.md."""
