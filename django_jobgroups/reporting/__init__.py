"""What goes to logs and error trackers."""
