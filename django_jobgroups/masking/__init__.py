"""Keeping a job's secrets out of what the library shows. The rules are in docs/secrets.md."""
