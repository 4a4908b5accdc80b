"""The benchmark's results, as Markdown tables and as JSON."""

import json
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import quantized
from engines import PEERS, TUNED, UNTUNED, Case
from footprint import MEMORY_ALLOWANCE_BYTES, STARTS, Footprint
from toolchain import table, with_spread

ONNX_PEERS = [PEERS["onnxruntime"], PEERS["openvino"]]


@dataclass
class Result:
    """One case's measurements, keyed by engine label."""

    case: Case
    errors: dict[str, float] = field(default_factory=dict)  # As a share of PyTorch's range.
    left_out: dict[str, str] = field(default_factory=dict)  # Why a peer has no times.
    rounds_ms: dict[str, list[float]] = field(default_factory=dict)  # Each round's median.
    footprint: Footprint | None = None

    @property
    def subject(self) -> str:
        """The build of onnxc that the peers are compared with."""
        return TUNED if TUNED in self.rounds_ms else UNTUNED

    def ratios(self, label: str) -> list[float]:
        """Its times over the subject's in the same round, which cancels the machine's drift."""
        pairs = zip(self.rounds_ms[label], self.rounds_ms[self.subject], strict=True)
        return [other / own for other, own in pairs]

    def fastest(self, labels: list[str]) -> str | None:
        timed = [label for label in labels if label in self.rounds_ms]
        return min(timed, key=lambda label: median(self.ratios(label)), default=None)

    def speed_up(self, labels: list[str]) -> float | None:
        """The subject's, over the fastest of those engines."""
        fastest = self.fastest(labels)
        return median(self.ratios(fastest)) if fastest else None

    def __str__(self) -> str:
        return ", ".join(f"{label} {median(ms):.2f} ms" for label, ms in self.rounds_ms.items())


@dataclass
class Report:
    """A whole run: its results and the conditions they were taken under."""

    peers: list[str]
    versions: list[str]
    rounds: int
    seconds: float
    tuning: str
    results: list[Result] = field(default_factory=list)
    int8_results: list[quantized.Result] = field(default_factory=list)

    def by_threads(self) -> dict[int, list[Result]]:
        counts = sorted({result.case.threads for result in self.results})
        return {n: [one for one in self.results if one.case.threads == n] for n in counts}

    def markdown(self) -> str:
        parts = [self._summary(), self._times(), self._method()]
        if self.results[0].footprint:
            parts += [self._footprints(), _FOOTPRINT_METHOD]
        if self.int8_results:
            parts.append(quantized.markdown(self.int8_results))
        return "\n\n".join(parts) + "\n"

    def json(self) -> str:
        return json.dumps({"cpu": cpu_name(), **asdict(self)}, indent=2, default=str) + "\n"

    def _comparisons(self) -> dict[str, list[str]]:
        """Each ratio's title, and the engines whose fastest it divides by the subject."""
        titles = {}
        if set(ONNX_PEERS) < set(self.peers):
            titles[f"Speed-up over the faster of {' and '.join(ONNX_PEERS)}"] = ONNX_PEERS
        titles["Speed-up over the fastest peer"] = self.peers
        if self.results[0].subject == TUNED:
            titles["Untuned time over tuned"] = [UNTUNED]
        return titles

    def _summary(self) -> str:
        groups = self.by_threads()
        header = [self.results[0].subject]
        for threads in groups:
            header += [f"Geometric mean, {threads} thread{'s' * (threads > 1)}", "Worst model"]
        rows = []
        for title, labels in self._comparisons().items():
            rows.append([title])
            for results in groups.values():
                rows[-1] += _mean_and_worst(results, labels)
        return table(header, rows)

    def _times(self) -> str:
        labels = [*self.peers, *dict.fromkeys([UNTUNED, self.results[0].subject])]
        header = ["Model", "Threads", *(f"{label} (ms)" for label in labels), *self._comparisons()]
        rows = []
        for result in self.results:
            row = [result.case.name, str(result.case.threads)]
            row += [result.left_out.get(x) or f"{median(result.rounds_ms[x]):.2f}" for x in labels]
            for rivals in self._comparisons().values():
                fastest = result.fastest(rivals)
                row.append(with_spread(result.ratios(fastest)) if fastest else "")
            rows.append(row)
        return table(header, rows)

    def _method(self) -> str:
        error = max(one.errors[label] for one in self.results for label in (UNTUNED, one.subject))
        return (
            f"CPU: {cpu_name()}. {', '.join(self.versions)}.\n"
            f"Rounds: {self.rounds}, of at least {self.seconds:g} s for each engine. "
            f"Tuning: {self.tuning}.\n"
            "A ratio is the median of the rounds' ratios, with their quartiles in brackets.\n"
            "A speed-up below 1 is a loss.\n"
            f"onnxc differs from PyTorch by at most {error:.0e} of an output's range."
        )

    def _footprints(self) -> str:
        header = ["Model", "Threads", "First result (ms)", "ONNX Runtime's (ms)"]
        header += ["Artifact over model", "Peak memory (MB)", "Allowed (MB)", "Same bits"]
        rows = [
            [
                result.case.name,
                str(result.case.threads),
                f"{cost.first_result_ms:.0f}",
                f"{cost.onnxruntime_first_result_ms:.0f}",
                f"{cost.size_over_model:.2f}",
                f"{cost.peak_bytes / 1e6:.1f}{' (over)' * (cost.peak_bytes > cost.allowed_bytes)}",
                f"{cost.allowed_bytes / 1e6:.1f}",
                "yes" if cost.same_bits else "no",
            ]
            for result in self.results
            if (cost := result.footprint)
        ]
        return table(header, rows)


_FOOTPRINT_METHOD = (
    f"The first result is timed from loading, imports aside, in {STARTS} fresh processes, with "
    "the files cached.\nThe memory allowed is the artifact's weights, its arena and "
    f"{MEMORY_ALLOWANCE_BYTES / 1e6:g} MB.\nBits are those of one artifact on 1 and 2 threads."
)


def cpu_name() -> str:
    """Returns the processor's name, or only its architecture where Linux gives none (ARM)."""
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _mean_and_worst(results: list[Result], labels: list[str]) -> list[str]:
    ratios = {one.case.name: ratio for one in results if (ratio := one.speed_up(labels))}
    if not ratios:
        return ["", ""]
    worst = (max if labels == [UNTUNED] else min)(ratios, key=lambda name: ratios[name])
    return [f"{geometric_mean(ratios.values()):.2f}", f"{ratios[worst]:.2f} ({worst})"]
