"""Races onnxc's artifacts against the peers on one model, at each of its sizes."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from converters import ConversionError
from engines import PEERS, TUNED, UNTUNED, Case, Entrant, Peer, Worker, start_worker, time_in_rounds
from footprint import Footprint
from samples import Feed
from toolchain import TOLERANCE, BenchmarkError, WrongResultError, check_output, note

HEAT_ROUNDS = 2  # These pick a peer's setting, and are no part of its result.
# Waking threads can cost more than a run this short gains, so a peer also tries it on one thread.
SHORT_MS = 5
PROBE_SECONDS = 0.01
REASONS = {ConversionError: "cannot convert", WrongResultError: "wrong result"}


@dataclass
class Result:
    """One case's measurements at one size, keyed by engine label."""

    case: Case
    size: str = ""
    errors: dict[str, float] = field(default_factory=dict)  # As a share of an output's range.
    left_out: dict[str, str] = field(default_factory=dict)  # Why a peer has no times.
    settings: dict[str, str] = field(default_factory=dict)  # Each peer's fastest.
    rounds_ms: dict[str, list[float]] = field(default_factory=dict)  # Each round's median.
    footprint: Footprint | None = None

    @property
    def name(self) -> str:
        return f"{self.case.name}, {self.size}" if self.size else self.case.name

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
        times = ", ".join(f"{label} {median(ms):.4g} ms" for label, ms in self.rounds_ms.items())
        return f"{self.size}: {times}" if self.size else times


def at_default_precision(peers: list[Peer]) -> Peer | None:
    """Returns OpenVINO as its users get it, if on this CPU that is not in float32."""
    if (peer := PEERS["openvino"]) not in peers:
        return None
    from adapters.openvino import default_precision

    if (precision := default_precision()) == "f32":
        return None
    with_state = tuple(f"default {setting}" for setting in peer.settings_with_state)
    label = f"{peer.label} {precision}"
    return replace(peer, label=label, settings=("default",), settings_with_state=with_state)


@dataclass(frozen=True)
class Race:
    peers: list[Peer]
    narrow_peer: Peer | None  # It is below float32, so its error is shown and not held against it.
    runtime: Path
    rounds: int
    seconds: float

    def run(self, case: Case, artifacts: dict[str, Path]) -> Iterator[Result]:
        """An engine loads the model once for all sizes, unless it needs a file for each."""
        with ExitStack() as stack:
            workers: dict[Entrant, Worker] = {}

            def worker_for(entrant: Entrant) -> Worker:
                if entrant not in workers or workers[entrant].has_ended:
                    started = start_worker(entrant, case, self.runtime)
                    workers[entrant] = stack.enter_context(started)
                return workers[entrant]

            for size in case.model.sizes:
                expected = case.model.sample(size).expected
                yield _Contest(self, worker_for, expected, Result(case, size)).run(artifacts)


@dataclass(frozen=True)
class _Contest:
    """The race at one size."""

    race: Race
    worker_for: Callable[[Entrant], Worker]
    expected: Feed
    result: Result

    def run(self, artifacts: dict[str, Path]) -> Result:
        race, result = self.race, self.result
        workers = {label: self._enter(label, Entrant("onnxc", x)) for label, x in artifacts.items()}
        for peer in filter(None, [*race.peers, race.narrow_peer]):
            if worker := self._fastest_setting(peer):
                workers[peer.label] = worker
        result.rounds_ms = time_in_rounds(workers, race.rounds, race.seconds)
        # The timed runs must be as right as the first, or they might have done other work.
        for label, worker in workers.items():
            try:
                result.errors[label] = self._check(label, worker)
            except WrongResultError as error:
                if label in artifacts:
                    raise
                note(f"  after its turns, {error}")
                result.left_out[label] = REASONS[WrongResultError]
                del result.rounds_ms[label]
        return result

    def _fastest_setting(self, peer: Peer) -> Worker | None:
        workers = self._right_settings(peer)
        if not workers:
            return None
        best = self._heat(workers)
        if self.result.case.threads > 1 and workers[best].median_ms(PROBE_SECONDS) < SHORT_MS:
            alone = replace(best, one_thread=True)
            workers = {best: workers[best], alone: self._enter(peer.label, alone)}
            best = self._heat(workers)
        self.result.settings[peer.label] = (
            f"{best.setting} {'one-thread' * best.one_thread}".strip()
        )
        return workers[best]

    def _heat(self, workers: dict[Entrant, Worker]) -> Entrant:
        if len(workers) == 1:
            return next(iter(workers))
        times = time_in_rounds(workers, HEAT_ROUNDS, self.race.seconds / 2)
        return min(times, key=lambda entrant: min(times[entrant]))

    def _right_settings(self, peer: Peer) -> dict[Entrant, Worker]:
        """Returns the workers that give the right result. If there is none, it records why."""
        model, size = self.result.case.model, self.result.size
        settings = peer.settings_with_state if model.state else peer.settings
        workers: dict[Entrant, Worker] = {}
        errors: list[BenchmarkError] = []
        for converter in (x for x in peer.converters if x is None or x.suits(model)):
            try:
                file = converter.converted(model, size) if converter else model.file
            except ConversionError as error:
                errors.append(error)
                continue
            for setting in settings:
                entrant = Entrant(peer.adapter, file, setting)
                try:
                    workers[entrant] = self._enter(peer.label, entrant)
                except BenchmarkError as error:
                    errors.append(error)
                    last_line = str(error).splitlines()[-1]
                    note(f"  {peer.label} fails with the setting {setting!r}: {last_line}")
            if workers:
                return workers
        if errors:
            note(f"  leaving out {peer.label}: {errors[-1]}")
        reason = REASONS.get(type(errors[-1]), "cannot run") if errors else "not tried"
        self.result.left_out[peer.label] = reason
        return {}

    def _enter(self, label: str, entrant: Entrant) -> Worker:
        worker = self.worker_for(entrant)
        worker.prepare(self.result.size)
        self._check(label, worker)
        return worker

    def _check(self, label: str, worker: Worker) -> float:
        narrow = self.race.narrow_peer
        tolerance = math.inf if narrow and label == narrow.label else TOLERANCE
        outputs = worker.outputs()
        return max(
            check_output(f"{label}'s {name}", outputs[name], right, tolerance)
            for name, right in self.expected.items()
        )
