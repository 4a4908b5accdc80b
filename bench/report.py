"""The benchmark's results, as Markdown tables and as JSON."""

import json
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import quantized
from engines import PEERS, TUNED, UNTUNED
from footprint import MEMORY_ALLOWANCE_BYTES, STARTS
from race import Result
from toolchain import table, with_spread

ONNX_PEERS = [PEERS["onnxruntime"].label, PEERS["openvino"].label]
FASTEST = "Speed-up over the fastest peer"


@dataclass
class Report:
    """One set of models: its results and the conditions they were taken under."""

    title: str
    peers: list[str]
    narrow_peer: str | None  # It stands beside the race, since it does not compute in float32.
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
        parts = [f"## {self.title}", self._summary()]
        if self._has_sizes():
            parts.append(self._models())
        parts += [self._times(), self._method()]
        if self.results[0].footprint:
            parts += [self._footprints(), _FOOTPRINT_METHOD]
        if self.int8_results:
            parts.append(quantized.markdown(self.int8_results))
        return "\n\n".join(parts) + "\n"

    def json(self) -> str:
        return json.dumps({"cpu": cpu_name(), **asdict(self)}, indent=2, default=str) + "\n"

    def _has_sizes(self) -> bool:
        return self.results[0].case.model.is_open

    def _comparisons(self) -> dict[str, list[str]]:
        """Each ratio's title, and the engines whose fastest it divides by the subject."""
        titles = {}
        if set(ONNX_PEERS) < set(self.peers):
            titles[f"Speed-up over the faster of {' and '.join(ONNX_PEERS)}"] = ONNX_PEERS
        titles[FASTEST] = self.peers
        if self.narrow_peer:
            titles[f"Speed-up over {self.narrow_peer}"] = [self.narrow_peer]
        if self.results[0].subject == TUNED:
            titles["Untuned time over tuned"] = [UNTUNED]
        return titles

    def _summary(self) -> str:
        groups = self.by_threads()
        header = [self.results[0].subject]
        for threads in groups:
            header += [f"Geometric mean, {threads} thread{'s' * (threads > 1)}", "Worst"]
        rows = []
        for title, labels in self._comparisons().items():
            rows.append([title])
            for results in groups.values():
                rows[-1] += _mean_and_worst(results, labels)
        return table(header, rows)

    def _models(self) -> str:
        groups = self.by_threads()
        header = [FASTEST]
        for threads in groups:
            header += [f"Geometric mean, {threads} thread{'s' * (threads > 1)}", "Worst size"]
        rows = []
        for name in dict.fromkeys(result.case.name for result in self.results):
            rows.append([name])
            for results in groups.values():
                sizes = [result for result in results if result.case.name == name]
                rows[-1] += _mean_and_worst(sizes, self.peers)
        return table(header, rows)

    def _times(self) -> str:
        narrow = [self.narrow_peer] if self.narrow_peer else []
        labels = [*self.peers, *narrow, *dict.fromkeys([UNTUNED, self.results[0].subject])]
        header = ["Model", "Threads", *(f"{label} (ms)" for label in labels), *self._comparisons()]
        header += [f"Error of {label}" for label in narrow]
        rows = []
        for result in self.results:
            row = [result.name, str(result.case.threads)]
            row += [result.left_out.get(x) or _ms(median(result.rounds_ms[x])) for x in labels]
            for rivals in self._comparisons().values():
                fastest = result.fastest(rivals)
                row.append(with_spread(result.ratios(fastest)) if fastest else "")
            row += [f"{result.errors[x]:.0e}" if x in result.errors else "" for x in narrow]
            rows.append(row)
        return table(header, rows)

    def _method(self) -> str:
        error = max(one.errors[label] for one in self.results for label in (UNTUNED, one.subject))
        reference = "unoptimised ONNX Runtime" if self._has_sizes() else "PyTorch"
        return (
            f"CPU: {cpu_name()}. {', '.join(self.versions)}.\n"
            f"Rounds: {self.rounds}, of at least {self.seconds:g} s for each engine. "
            f"Tuning: {self.tuning}.\n"
            "A ratio is the median of the rounds' ratios, with their quartiles in brackets.\n"
            "A speed-up below 1 is a loss.\n"
            f"onnxc differs from {reference} by at most {error:.0e} of an output's range."
        ) + _SIZES_METHOD * self._has_sizes()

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


_SIZES_METHOD = (
    "\nEach model counts once in a mean over models, however many sizes it has.\n"
    "ncnn and LiteRT get a file for each size, and so are not tried where there is state or data "
    "decides a size.\nThe other engines load one file for all sizes. A token's time is the median "
    "of eight in a row."
)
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


def _ms(time: float) -> str:
    return f"{time:.2f}" if time >= 1 else f"{time:.3f}"


def _mean_and_worst(results: list[Result], labels: list[str]) -> list[str]:
    """The mean is over the models' own means, and the worst is over all sizes."""
    ratios = [(one, ratio) for one in results if (ratio := one.speed_up(labels))]
    if not ratios:
        return ["", ""]
    by_model: dict[str, list[float]] = {}
    for one, ratio in ratios:
        by_model.setdefault(one.case.name, []).append(ratio)
    mean = geometric_mean(map(geometric_mean, by_model.values()))
    worst, ratio = (max if labels == [UNTUNED] else min)(ratios, key=lambda pair: pair[1])
    where = worst.name if len(by_model) > 1 else worst.size or worst.name
    return [f"{mean:.2f}", f"{ratio:.2f} ({where})"]
