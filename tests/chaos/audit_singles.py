"""The promises of schedules, debouncing, ``at_most_once`` and batched jobs."""

# Faults can follow one another for a while, and keep every worker from firing.
LONGEST_GAP_SECONDS = 60

FIRINGS = """(
    SELECT *, lag(slot) OVER entry AS last_slot, lag(number) OVER entry AS last_job_id
    FROM chaos_mark WHERE kind = 'firing' WINDOW entry AS (PARTITION BY name ORDER BY id)
) AS firing"""

QUICK_RESULTS = "jobgroups_result AS result WHERE name ~* 'quick'"

VIOLATIONS = {
    "a slot fired twice": f"SELECT name, slot FROM {FIRINGS} WHERE slot <= last_slot",
    "a slot did not have exactly its one job": """
        SELECT name, number FROM chaos_mark WHERE kind IN ('firing', 'tick') GROUP BY 1, 2
        HAVING array_agg(kind ORDER BY kind) <> '{firing, tick}'
    """,
    "a schedule overlapped": f"""
        SELECT slot FROM {FIRINGS} WHERE name = 'no overlap'
        AND at < (SELECT max(at) FROM chaos_mark WHERE kind = 'tick' AND number = last_job_id)
    """,
    "a schedule stood still": f"""
        SELECT name, slot FROM {FIRINGS} WHERE slot - last_slot > '{LONGEST_GAP_SECONDS} s'
        UNION ALL
        SELECT name, max(slot) FROM {FIRINGS} GROUP BY name
        HAVING max(slot) + '{LONGEST_GAP_SECONDS} s' < (SELECT max(slot) FROM chaos_mark)
    """,
    "a debounced job missed the last change, or ran twice for one": """
        SELECT name FROM chaos_mark WHERE kind LIKE 'version%' GROUP BY name
        HAVING max(number) IS DISTINCT FROM max(number) FILTER (WHERE kind = 'version done')
            OR count(number) FILTER (WHERE kind = 'version done')
               > count(DISTINCT number) FILTER (WHERE kind = 'version done')
    """,
    "an at_most_once job started twice": """
        SELECT job_id FROM chaos_note WHERE kind = 'once' GROUP BY job_id HAVING count(*) > 1
    """,
    "an at_most_once job neither succeeded nor failed": """
        SELECT number FROM chaos_mark WHERE kind = 'once'
        EXCEPT SELECT id FROM jobgroups_result EXCEPT SELECT id FROM jobgroups_job
    """,
    "a batched job succeeded without running": f"""
        SELECT id FROM {QUICK_RESULTS}
        EXCEPT SELECT job_id FROM chaos_note WHERE kind IN ('start', 'ran')
    """,
    "a batched job has another's result": f"""
        SELECT id FROM {QUICK_RESULTS} AND value IS DISTINCT FROM coalesce(
            arguments::json ->> 'number', arguments::json -> 'args' ->> 0
        )
    """,
}

FIGURES = {
    "batched jobs succeeded": f"count(*) FROM {QUICK_RESULTS}",
    "schedules that fired": f"count(DISTINCT name) FROM {FIRINGS}",
    "slots fired": f"count(*) FROM {FIRINGS}",
    "changes debounced": """
        sum(CASE kind WHEN 'version asked' THEN 1 WHEN 'version done' THEN -1 END) FROM chaos_mark
    """,
    "at_most_once jobs": "count(*) FROM chaos_mark WHERE kind = 'once'",
    "at_most_once jobs interrupted": "count(*) FROM jobgroups_job WHERE name ~ 'Once$'",
}
