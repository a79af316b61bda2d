"""Organizations, and what keeps their data apart in views and in jobs."""
