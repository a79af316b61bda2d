"""The promises of trees. Those that a tree shares with a lone group are in ``audit.py``."""

# Each group with itself and each ancestor. It follows the parents, and not the queue's own paths.
LINE = """
    CREATE TEMPORARY TABLE line AS
    WITH RECURSIVE line (group_id, top_id, depth, passes_failures) AS (
        SELECT id, id, 0, true FROM jobgroups_group
        UNION ALL
        SELECT group_id, parent_id, depth + 1, passes_failures AND failure_policy <> 'continue'
        FROM line JOIN jobgroups_group ON id = top_id WHERE parent_id IS NOT NULL
    )
    SELECT * FROM line
"""

# Each block and cancel, once for every group that it covers.
PAUSES = """(
    SELECT line.group_id, depth, cause, since, until
    FROM chaos_pause JOIN line ON top_id = chaos_pause.group_id
) AS pause"""

# A callback's note names the group that ended, whose own blocks and cancels are behind it.
STARTS_OF_CALLBACKS = f"""
    SELECT chaos_note.*, since FROM chaos_note JOIN {PAUSES} USING (group_id)
    WHERE kind = 'callback start' AND depth > 0 AND at > since AND at < coalesce(until, 'infinity')
"""

CANCELLATION_JOBS = """
    SELECT job_id FROM chaos_callback JOIN tally ON tally.id = group_id WHERE state = 'cancelled'
"""

CHILDREN = "tally AS child JOIN tally AS parent ON parent.id = child.parent_id"

VIOLATIONS = {
    "a parent ended before its child or the child's callback": f"""
        SELECT child.id FROM {CHILDREN} LEFT JOIN chaos_ending ON group_id = child.id
        WHERE parent.finished_at < greatest(coalesce(child.finished_at, 'infinity'), at)
    """,
    "a child was cancelled for no reason": f"""
        SELECT child.id FROM {CHILDREN}
        WHERE child.cancel_reason LIKE 'Its parent%' AND parent.state = 'completed'
    """,
}

_PAUSES = "count(*) FROM chaos_pause JOIN tally ON tally.id = group_id"
_IS_A_TREE = "parent_id IS NULL AND tally.id IN (SELECT parent_id FROM tally)"

FIGURES = {
    "trees": f"count(*) FROM tally WHERE {_IS_A_TREE}",
    "children": "count(parent_id) FROM tally",
    "children completed": "count(parent_id) FROM tally WHERE state = 'completed'",
    "children cancelled with their parents": """
        count(*) FROM tally WHERE cancel_reason LIKE 'Its parent%'
    """,
    "children that are later stages": """
        count(parent_id) FROM tally WHERE id IN (SELECT later_id FROM jobgroups_stage)
    """,
    "levels below a root at most": "max(depth) FROM line",
    "failures that counted for a parent": """
        count(*) FROM chaos_run JOIN line USING (group_id)
        WHERE has_failed AND depth = 1 AND passes_failures
    """,
    "failures that moved to a successor": "count(*) FROM chaos_exit WHERE cause = 'moved'",
    "blocks of a tree": f"{_PAUSES} WHERE cause = 'block' AND {_IS_A_TREE}",
    "cancels of a tree": f"{_PAUSES} WHERE cause <> 'block' AND {_IS_A_TREE}",
    "blocks of a child": f"{_PAUSES} WHERE cause = 'block' AND parent_id IS NOT NULL",
    "cancels of a child": f"{_PAUSES} WHERE cause <> 'block' AND parent_id IS NOT NULL",
    "cancels that interrupt": "count(*) FROM chaos_pause WHERE cause = 'interrupt'",
}
