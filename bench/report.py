"""The benchmark's results, as a Markdown table and as JSON."""

import json
import platform
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from engines import Case


@dataclass(frozen=True)
class Result:
    """One case's measurements, keyed by engine label."""

    case: Case
    errors: dict[str, float]  # Against PyTorch, as a share of the output's range.
    rounds_ms: dict[str, list[float]]  # Each round's median.

    def ratios(self, label: str, baseline: str) -> list[float]:
        """Pairs times from the same round, which cancels slow drift in the machine's speed."""
        pairs = zip(self.rounds_ms[label], self.rounds_ms[baseline], strict=True)
        return [own / base for own, base in pairs]


@dataclass(frozen=True)
class Report:
    """A whole run: its results and the conditions they were taken under."""

    results: list[Result]
    baseline: str
    versions: list[str]
    rounds: int
    seconds: float
    tuning: str

    def markdown(self) -> str:
        labels = list(self.results[0].rounds_ms)
        rivals = [label for label in labels if label != self.baseline]
        header = ["Model", "Threads"]
        header += [f"{label} (ms)" for label in labels]
        header += [f"{label} / {self.baseline}" for label in rivals]
        rows = [header, ["---"] + ["---:"] * (len(header) - 1)]
        for result in self.results:
            row = [result.case.name, str(result.case.threads)]
            row += [f"{median(result.rounds_ms[label]):.2f}" for label in labels]
            row += [_with_spread(result.ratios(label, self.baseline)) for label in rivals]
            rows.append(row)
        notes = [
            f"CPU: {cpu_name()}. {', '.join(self.versions)}.",
            f"Rounds: {self.rounds}, of {self.seconds:g} s per engine. Tuning: {self.tuning}.",
            "Times are medians of the rounds' medians. Ratios are medians of the rounds' ratios,",
            f"with the lowest and highest in brackets; below 1 is faster than {self.baseline}.",
        ]
        return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])

    def json(self) -> str:
        document = {
            "cpu": cpu_name(),
            "versions": self.versions,
            "baseline": self.baseline,
            "rounds": self.rounds,
            "seconds": self.seconds,
            "tuning": self.tuning,
            "results": [self._describe(result) for result in self.results],
        }
        return json.dumps(document, indent=2) + "\n"

    def _describe(self, result: Result) -> dict[str, object]:
        engines = {
            label: {
                "error": result.errors[label],
                "rounds_ms": times,
                "median_ms": median(times),
                "median_ratio": median(result.ratios(label, self.baseline)),
            }
            for label, times in result.rounds_ms.items()
        }
        case = result.case
        return {
            "model": case.name,
            "threads": case.threads,
            "cores": case.cores,
            "engines": engines,
        }


def cpu_name() -> str:
    """Returns the processor's name, or only its architecture where Linux gives none (ARM)."""
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _with_spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
