"""Draw the comparisons with peers as bars, in colours that read on white and on near-black."""

from html import escape

from benchmarks.contenders import CLASSES
from benchmarks.measure import PROJECT
from benchmarks.report import Result, rounded

WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 820, 180, 560, 22
# An image cannot know the page behind it, so all three are mid-tones.
TEXT, OURS, THEIRS = "#767d86", "#2f81f7", "#8c959f"


def draw(results: list[Result]) -> str:
    """One panel for each figure that has a target and a peer's value."""
    elements = []
    y = 0
    for result in results:
        bars = {case: value for case, value in result.medians.items() if case in CLASSES}
        if len(bars) < 2 or not result.verdicts:
            continue
        y += ROW_HEIGHT
        better = "more" if result.verdicts[0].target.startswith("at least") else "less"
        heading = escape(f"{result.title}: {result.figure}")
        note = escape(f"({result.unit}, {better} is better)")
        elements.append(
            f'<text x="8" y="{y}"><tspan font-weight="bold">{heading}</tspan> {note}</text>'
        )
        for case, value in bars.items():
            y += ROW_HEIGHT
            elements += bar(case, value, max(1, round(BAR_WIDTH * value / max(bars.values()))), y)
        y += ROW_HEIGHT // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" role="img"'
            f' viewBox="0 0 {WIDTH} {y}" font-family="sans-serif" font-size="13" fill="{TEXT}">',
            f"<title>{PROJECT} beside other job queues</title>",
            *elements,
            "</svg>\n",
        ]
    )


def bar(case: str, value: float, length: int, y: int) -> list[str]:
    colour = OURS if case == PROJECT else THEIRS
    return [
        f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(case)}</text>',
        f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>',
        f'<text x="{LABEL_WIDTH + length + 6}" y="{y}">{rounded(value)}</text>',
    ]
