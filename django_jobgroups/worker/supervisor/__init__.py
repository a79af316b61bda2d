"""The process that ``jobworker`` starts. It watches the others and runs no job code."""
