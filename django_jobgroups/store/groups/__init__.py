"""Statements that change groups and carry the changes through to their members."""
