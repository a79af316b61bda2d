from tests.support.processes import ROOT


def code_in(heading):
    """The first Python block under a heading, so that the tests run what users copy."""
    section = (ROOT / "docs/observability.md").read_text().split(f"## {heading}\n")[1]
    return section.split("```python\n")[1].split("```")[0]
