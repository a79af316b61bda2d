"""Arguments, results and metadata as JSON that comes back equal, or is refused."""
