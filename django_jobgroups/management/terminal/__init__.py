"""How ``manage.py jobgroups`` shows groups and queues."""
