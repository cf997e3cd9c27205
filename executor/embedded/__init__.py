"""A private, durable PostgreSQL cluster, run from the machine's own programs."""

from executor.embedded.cluster import Cluster
from executor.embedded.sharing import release, start

__all__ = ["Cluster", "release", "start"]
