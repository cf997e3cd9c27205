"""What only a worker does: fetch due calls, rescue those whose time ran out, ask reconcilers."""
