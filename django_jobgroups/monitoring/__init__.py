"""What the admin and ``manage.py jobgroups`` share: reading the queues' and groups' condition."""
