"""One job: its class, its way into the table, and what happens to its row while it waits."""
