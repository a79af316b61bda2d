"""Groups of jobs run through kills, freezes and database restarts, then audited from the data."""
