"""One attempt of one job. Workers and the test helpers both run this."""
