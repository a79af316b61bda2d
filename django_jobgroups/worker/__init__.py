"""Running jobs.

A supervisor spawns worker processes and heartbeats for them. In each process a dispatcher claims
and finishes jobs in batches, job threads run attempts, and an upkeep thread settles groups.
"""
