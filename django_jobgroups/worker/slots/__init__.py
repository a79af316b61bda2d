"""Where a process runs its jobs: on threads, and on the event loop."""
