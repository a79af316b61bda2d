from tests.support.manual import blocks


def code_in(heading):
    """The first Python block under a heading, so that the tests run what users copy."""
    return next(text for kind, text in blocks("docs/observability.md", heading) if kind == "python")
