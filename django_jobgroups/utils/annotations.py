"""Reading annotations. From Python 3.14 they are lazy, and may name what is not defined yet."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

if sys.version_info >= (3, 14):
    from functools import partial

    from annotationlib import Format, get_annotations

    def annotated_names(kind: type) -> set[str]:
        """The names that the class annotates itself, without those of its bases."""
        return set(get_annotations(kind, format=Format.FORWARDREF))

    signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature = inspect.signature

    def annotated_names(kind: type) -> set[str]:
        """The names that the class annotates itself, without those of its bases."""
        return set(inspect.get_annotations(kind))


@cache
def field_types(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def alternatives(declared: Any) -> Iterator[Any]:
    """The members of a union, or the type itself, without ``Annotated`` and aliases."""
    origin = get_origin(declared)
    if origin in (Union, UnionType):
        for member in get_args(declared):
            yield from alternatives(member)
    elif origin is Annotated:
        yield from alternatives(get_args(declared)[0])
    elif type(declared).__name__ == "TypeAliasType":
        yield from alternatives(declared.__value__)
    else:
        yield declared


def replacing(declared: Any, replace: Callable[[Any], Any]) -> Any:
    """The annotation with each of its plain types replaced."""
    origin, arguments = get_origin(declared), get_args(declared)
    replaced = tuple(replacing(argument, replace) for argument in arguments)
    if origin is None:
        return replace(declared)
    if replaced == arguments:
        return declared
    generic: Any = Union if origin is UnionType else origin
    return generic[replaced]
