"""Queries for people and monitors. Each takes a bounded time in a large table."""
