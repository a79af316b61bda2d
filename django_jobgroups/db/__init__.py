"""Running statements on the jobs' database. Nothing here knows what a job is.

Each feature keeps its own SQL, under three rules. All time is the database's. Every write about a
running job names its claim's token. Whatever changes a group or its members adds a ledger row in
the same transaction.
"""
