"""Release 0.2.0 built no index whose name it found in another schema on the search path."""

from typing import Any

from django.db import migrations

from django_jobgroups.migrations._deploying import (
    build_index,
    indexes_of,
    is_built,
    is_migrated_here,
)

# Without its index, a unique key may have been given to several jobs. They all stay.
FREE_SURPLUS_KEYS = """
    UPDATE jobgroups_job SET unique_key = NULL WHERE id IN (
        SELECT unnest((array_agg(id ORDER BY id))[2:]) FROM jobgroups_job
        WHERE unique_key IS NOT NULL AND claim = 0 GROUP BY unique_key, name
    )
"""


def build_missing(apps: Any, editor: Any) -> None:
    for name in ("jobgroup", "jobrecord", "ledgerentry", "stage"):
        model = apps.get_model("django_jobgroups", name)
        for index in indexes_of(model) if is_migrated_here(model, editor) else ():
            if index == "jobgroups_job_unique" and not is_built(editor, model, index):
                editor.execute(FREE_SURPLUS_KEYS)
            build_index(editor, model, index)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobgroups", "0010_indexes")]

    operations = [migrations.RunPython(build_missing, migrations.RunPython.noop)]
