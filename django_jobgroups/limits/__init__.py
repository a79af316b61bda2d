"""What keeps a ready job waiting: a key's limit, a queue's rate, or a pause."""
