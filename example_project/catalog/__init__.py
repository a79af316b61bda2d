"""Products, the links between them, and their import in stages."""
