"""The measurements that have no peer. Each compares us with ourselves, with an ideal, or with the bare tool."""
