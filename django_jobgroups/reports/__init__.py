"""What people are told: the figures and sentences of the admin and the command, and logs."""
