"""SQL conditions on a group's row: what its state means, and its place in its tree.

A group's ``path`` lists its ancestors from the root down, as in ``7/12/``, and never changes. So
its descendants are one range of an index. Each function takes the name of a group's row.
"""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from django_jobgroups.db.sql import NOW

MAX_DEPTH = 32


class GroupState(TextChoices):
    ACTIVE = "active", _("active")
    CANCELLING = "cancelling", _("cancelling")
    COMPLETED = "completed", _("completed")
    CANCELLED = "cancelled", _("cancelled")


LIVE_STATES = (GroupState.ACTIVE, GroupState.CANCELLING)


# Conditions on a group's row.
GROUP_IS_OPEN = "(state = 'active' AND NOT blocked AND NOT waiting AND NOT blocked_above)"
# Once the others are discarded, a cancelled group runs its children's cancellation jobs.
GROUP_RUNS_MEMBERS = f"({GROUP_IS_OPEN} OR (state = 'cancelling' AND NOT blocked_above))"


def ids_in(path: str) -> list[int]:
    """The ancestors that a group's ``path`` lists."""
    return [int(pk) for pk in path.split("/")[:-1]]


def is_blocking(group: str) -> str:
    """Whether a group, given the name of its row, keeps back all that is inside it."""
    return f"({group}.state = 'active' AND ({group}.blocked OR {group}.waiting))"


def is_overdue(group: str) -> str:
    """Whether the group's ``cancel_after`` has run out."""
    return f"(({group}.cancel_at <= {NOW}) IS TRUE)"


def ancestors_of(group: str) -> str:
    return f"string_to_array(rtrim({group}.path, '/'), '/')::bigint[]"


def root_above(group: str) -> str:
    """The id of the root of the group's tree. NULL for a root."""
    return f"nullif(split_part({group}.path, '/', 1), '')::bigint"


def any_ancestor(group: str, condition: str) -> str:
    """Whether a condition holds for an ancestor of the group, whose row is named ``ancestor``."""
    return f"""({group}.path <> '' AND (
        SELECT true FROM jobgroups_group AS ancestor
        WHERE ancestor.id = ANY ({ancestors_of(group)}) AND ({condition}) IS TRUE LIMIT 1
    ) IS NOT NULL)"""


def is_below(descendant: str, group: str) -> str:
    own = f"{group}.path || {group}.id"
    return f"""(
        {descendant}.path <> '' AND {descendant}.path >= {own} || '/'
        AND {descendant}.path < {own} || '0'
    )"""


def with_descendants(selection: str) -> str:
    """Widen a query for groups' ids to the ids of their descendants too."""
    return f"""
        SELECT member.id FROM jobgroups_group AS top, LATERAL (
            SELECT top.id UNION ALL
            SELECT id FROM jobgroups_group AS below WHERE {is_below("below", "top")} OFFSET 0
        ) AS member
        WHERE top.id IN ({selection})
    """


def children_of(group: str, state: str, condition: str = "") -> str:
    """The end of a query for the children in one state. Dead index entries gather at the start."""
    return f"""
        FROM jobgroups_group AS child
        WHERE child.parent_id = {group}.id AND child.state = '{state}' {condition}
        ORDER BY child.blocked_above DESC, child.id + 0 DESC
    """


def has_children(group: str) -> str:
    return f"""((
        SELECT true FROM jobgroups_group AS child WHERE child.parent_id = {group}.id
        ORDER BY child.state DESC, child.blocked_above DESC, child.id + 0 DESC LIMIT 1
    ) IS NOT NULL)"""
