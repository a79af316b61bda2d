"""A worker process's connections: those of its own loops, and those that it lends to jobs."""
