"""The measures, one family a module.

To add one, write a function under `@measure(...)`; `chain` in `pipelines.py` is a short example.
Every module in this folder is loaded, so a new family needs no more than its file.
"""

import os
from importlib import import_module
from pkgutil import iter_modules

import django

from benchmarks.measure import MEASURES

__all__ = ["MEASURES"]

os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.settings"
django.setup()

for family in iter_modules(__path__):
    import_module(f"{__name__}.{family.name}")
