"""Every hand-written statement, one module for each step of a job's life.

Three rules hold throughout. All time is the database's. Every write about a running job names its
claim token. Whatever changes a group or its members adds a ledger row in the same transaction.
"""
