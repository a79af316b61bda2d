"""Which jobs a process claims next, and how many."""
