"""A multi-tenant product catalog that imports CSV files with django_jobgroups."""
