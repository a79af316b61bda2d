"""Filters for the admin's templates."""

from django import template

register = template.Library()


@register.filter
def breakable(name: object) -> str:
    # A project without the admin loads every app's filters too.
    from django_jobgroups.admin import display

    return display.breakable(str(name))
