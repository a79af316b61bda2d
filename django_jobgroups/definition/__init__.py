"""What is worked out once for each job class: its options, hooks and codec."""
