"""What a schedule entry says: which job, and when."""
