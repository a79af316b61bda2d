"""Turn readings into medians, ratios and verdicts, and print them."""

import math
import statistics
from dataclasses import dataclass

from benchmarks.measure import PROJECT, Figure, Measure, Readings, Target


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: str
    # None if the case to compare with did not run.
    met: bool | None


@dataclass(frozen=True)
class Result:
    """One figure of one measure, by case."""

    measure: str
    title: str
    figure: str
    unit: str
    samples: dict[str, list[float]]
    medians: dict[str, float]
    verdicts: list[Verdict]


def summarize(measure: Measure, figure: Figure, readings: dict[str, list[Readings]]) -> Result:
    samples = {case: [run[figure.name] for run in runs] for case, runs in readings.items()}
    medians = {case: statistics.median(values) for case, values in samples.items()}
    verdicts = [judge(target, figure.unit, medians) for target in figure.targets]
    return Result(measure.name, measure.title, figure.name, figure.unit, samples, medians, verdicts)


def judge(target: Target, unit: str, medians: dict[str, float]) -> Verdict:
    suffix = "x" if target.times else f" {unit}"
    wording = f"{target.side} {target.bound:.4g}{suffix} {target.times or ''}".strip()
    if PROJECT not in medians or (target.times and target.times not in medians):
        return Verdict(wording, "not measured", None)
    value = medians[PROJECT] / (medians[target.times] if target.times else 1)
    met = value >= target.bound if target.side == "at least" else value <= target.bound
    return Verdict(wording, rounded(value) + suffix, met)


def rounded(value: float) -> str:
    """At least three significant digits, and no exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def describe(result: Result) -> str:
    lines = [f"  {result.figure} ({result.unit})"]
    for case, median in result.medians.items():
        samples = result.samples[case]
        spread = f"{rounded(min(samples))} to {rounded(max(samples))}" if samples[1:] else ""
        ratio = ""
        if case != PROJECT and PROJECT in result.medians and median:
            ratio = f"{PROJECT} is {rounded(result.medians[PROJECT] / median)}x"
        lines.append(f"    {case:<20}{rounded(median):>10}   {spread:<22}{ratio}".rstrip())
    for verdict in result.verdicts:
        outcome = {True: "met", False: "MISSED", None: "-"}[verdict.met]
        lines.append(f"    {outcome:<7}{verdict.target}: {verdict.measured}")
    return "\n".join(lines)
