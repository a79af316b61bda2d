class LocalDatabaseError(Exception):
    """The local PostgreSQL cannot be found, created, started or stopped."""
