"""Us and the peers, on one database and in alternating rounds. docs/benchmarks.md has the method."""
