#!/usr/bin/env python3
"""Fits the GPU cost model to the times that check.py has saved. It needs only numpy.

It finds a factor for each of the model's terms, and judges them on tasks that were held out.
"""

import argparse
import json
import lzma
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cost_samples import TRIAL, Json
from saved_results import read_samples

Array = NDArray[np.float64]

# The terms of `LaunchCycles` in backends/gpu/launch_cost.cpp, and where a factor f belongs.
TERMS = {
    "arithmetic": "multiply_adds_per_core / f",
    "loads": "load_bytes_per_core / f",
    "dependencies": "kCyclesPerInstructionAlone * f",
    "latency": "kMemoryLatencyCycles * f, roughly",
    "memory": "gigabytes_per_second / f",
    "cache": "kCacheBytesPerCycleOfCore / f",
    "launch": "launch_microseconds * f",
}
OVERLAP_POWER = 5
# It pulls each factor's logarithm towards 0, which settles those that the samples say nothing of.
PRIOR_WEIGHT = 0.05
STEPS = 100
FOLDS = 5


def launch_seconds(terms: Array) -> Array:
    """Adds up rows of terms as the compiler does. A test holds this to its estimates."""
    arithmetic, loads, dependencies, latency, memory, cache, launch = terms.T
    limits = np.stack([arithmetic, loads, dependencies + latency, memory, cache])
    seconds: Array = np.linalg.norm(limits, OVERLAP_POWER, axis=0) + launch
    return seconds


class Samples:
    def __init__(self, samples: list[Json]) -> None:
        self.seconds = np.array([sample["seconds"] for sample in samples])
        self.tasks = np.unique([sample["key_hash"] for sample in samples], return_inverse=True)[1]
        launches = [(i, launch) for i, one in enumerate(samples) for launch in one["launches"]]
        self.terms = np.array([[launch[name] for name in TERMS] for _, launch in launches])
        self._owners = np.array([owner for owner, _ in launches])

    def estimates(self, log_factors: Array) -> Array:
        seconds = launch_seconds(self.terms * np.exp(log_factors))
        return np.bincount(self._owners, seconds).astype(np.float64)


@dataclass(frozen=True)
class Fit:
    log_factors: Array
    deviations: Array  # The standard error of each logarithm.


def fit(samples: Samples, rows: NDArray[np.bool_]) -> Fit:
    """Least squares on the logarithms of these rows' times, by Gauss-Newton steps."""

    def residuals(point: Array) -> Array:
        errors = np.log(samples.estimates(point) / samples.seconds)[rows]
        return np.concatenate([errors, PRIOR_WEIGHT * point])

    point = np.zeros(len(TERMS))
    nudges = 1e-6 * np.eye(len(TERMS))
    for _ in range(STEPS):
        errors = residuals(point)
        jacobian = np.stack([residuals(point + nudge) - errors for nudge in nudges], axis=1) / 1e-6
        step = np.linalg.lstsq(jacobian, -errors)[0]
        step /= max(1, np.abs(step).max())  # The slopes say little beyond a factor of e.
        tries = [point + step / 2**halvings for halvings in range(10)]
        best = min(tries, key=lambda other: float(np.linalg.norm(residuals(other))))
        if np.linalg.norm(residuals(best)) >= np.linalg.norm(errors) - 1e-9:
            break
        point = best
    variances = np.diag(np.linalg.inv(jacobian.T @ jacobian)) * np.mean(errors**2)
    return Fit(point, np.sqrt(variances))


def held_out_estimates(samples: Samples) -> Array:
    """Each sample's estimate, by a fit that has not seen its task."""
    estimates = np.empty_like(samples.seconds)
    for fold in range(FOLDS):
        is_held = samples.tasks % FOLDS == fold
        estimates[is_held] = samples.estimates(fit(samples, ~is_held).log_factors)[is_held]
    return estimates


def median_error(samples: Samples, estimates: Array) -> float:
    return float(np.expm1(np.median(np.abs(np.log(estimates / samples.seconds)))))


def regret(samples: Samples, estimates: Array) -> float:
    """How much slower each task's trial with the best estimate is than its fastest, on average."""
    losses = []
    for task in np.unique(samples.tasks):
        seconds = samples.seconds[samples.tasks == task]
        if len(seconds) > 1:
            losses.append(seconds[np.argmin(estimates[samples.tasks == task])] / seconds.min() - 1)
    return float(np.mean(losses)) if losses else np.nan


def describe(kind: str, timing: str, samples: Samples) -> str:
    result = fit(samples, np.full(len(samples.seconds), True))
    tasks = samples.tasks.max() + 1
    lines = [f"Fitted to {len(samples.seconds)} {timing} {kind} times of {tasks} tasks:", ""]
    lines += ["| Term | Factor f | Uncertain by | Goes to |", "|---|---:|---:|---|"]
    for (name, remedy), value, deviation in zip(
        TERMS.items(), result.log_factors, result.deviations, strict=True
    ):
        lines.append(f"| {name} | {np.exp(value):.3g} | x{np.exp(deviation):.2f} | `{remedy}` |")
    launch = samples.terms[0, -1] * np.exp(result.log_factors[-1])
    lines += ["", f"An empty launch takes {1e6 * launch:.2f} us."]
    before, after = samples.estimates(np.zeros(len(TERMS))), held_out_estimates(samples)
    for name, measure in [("Median error", median_error), ("Regret", regret)]:
        if measure is median_error or kind == TRIAL:
            now, fitted = measure(samples, before), measure(samples, after)
            lines.append(f"{name}: {now:.1%} now, and {fitted:.1%} fitted, on held-out tasks.")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the --output-dir of check.py")
    try:
        by_step = read_samples(parser.parse_args().folder)
    except (OSError, ValueError, lzma.LZMAError) as error:
        sys.exit(f"error: {error}; name a folder in which check.py has tuned")
    # Networks that share a task bring back the same trials.
    distinct = {json.dumps(sample): sample for step in by_step.values() for sample in step}
    groups = defaultdict(list)
    for sample in distinct.values():
        if sample["launches"] and sample["seconds"] > 0:
            groups[sample["kind"], sample["timing"]].append(sample)
    # A trial's launches come from a graph and cost less, so the two kinds are fitted apart.
    for (kind, timing), samples in groups.items():
        print(describe(kind, timing, Samples(samples)), end="\n\n")


if __name__ == "__main__":
    main()
