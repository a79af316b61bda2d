"""``manage.py jobworker``: a supervisor, and the processes in which it has jobs run."""
