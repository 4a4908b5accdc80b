"""The steps that make whole networks from seeds, tune them, and time them beside PyTorch."""

import copy
import filecmp
import json
import os
import shutil
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import cost_samples
from calibration import calibrate_on
from engine_race import TOLERANCES, Engine, onnxc_engine, pytorch_engine, race, relative_error
from gpu_machine import Machine, Word
from gpu_report import ONNXC
from networks import NETWORKS, SMALL_NETWORKS, fold_batch_norms
from onnxc_library import Executor
from simulated_gpu import open_gpu
from step_runner import Findings
from torch_gpu import TorchGpu

ARTIFACT = Path("model.tar")
WEIGHT_SEED = 1
INPUT_SEED = 2
CALIBRATION_BATCH = 8
# As a share of the output's range: how far another input must move the output for a match to mean
# something.
LEAST_RESPONSE = 0.1

# In seconds. A comparison tunes for its share of the part's time, less what the rest of it takes.
UNTUNED_SECONDS = 25
TUNING_SECONDS = (5, 60)
RACE_SECONDS = 1.5
PROFILE_SECONDS = 0.5
DIAGNOSIS_SECONDS = 30
REHEARSAL_TUNING_SECONDS = 0.5
REHEARSAL_RACE_SECONDS = 0.01


@dataclass(frozen=True)
class Case:
    network: str
    batch: int

    @property
    def name(self) -> str:
        return f"{self.network}/b{self.batch}"


class Export:
    """A case's files, which its export step writes for the others."""

    def __init__(self, machine: Machine, case: Case) -> None:
        self.folder = machine.work / "exports" / case.name
        self.model = self.folder / "model.onnx"
        self.module = self.folder / "module.pt"
        self.input = self.folder / "input.npy"
        self.output = self.folder / "output.npy"

    def load(self, array: Path) -> Tensor:
        return torch.from_numpy(np.load(array))


def export(machine: Machine, case: Case, findings: Findings) -> None:
    """The reference output is PyTorch's, in fp32 on the CPU."""
    files = Export(machine, case)
    if files.folder.exists():
        return
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 4))  # The exports run at once.
    network = (SMALL_NETWORKS if machine.is_simulated else NETWORKS)[case.network]
    module = network.build()
    samples = network.sample(CALIBRATION_BATCH, WEIGHT_SEED)
    calibrate_on(module, samples, norm_scale=1.0, seed=WEIGHT_SEED)
    example = network.sample(case.batch, INPUT_SEED)
    expected = module(example)
    response = relative_error(module(samples[:1]), expected[:1])
    findings.require(
        LEAST_RESPONSE <= response < torch.inf,
        f"another input changes the output by {response:.1e} of its range",
    )

    np.save(files.input.name, example.numpy())
    np.save(files.output.name, expected.numpy())
    # The TorchScript exporter is deprecated, but the other one needs ONNX Script.
    warnings.simplefilter("ignore")
    torch.onnx.export(module, (example,), files.model.name, dynamo=False, opset_version=17)
    fold_batch_norms(module)
    torch.save(module, files.module.name)
    files.folder.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(Path.cwd(), files.folder)  # The files appear all at once.


def headline(machine: Machine, case: Case, findings: Findings) -> None:
    """The command as a newcomer types it: the target comes from the GPU, the log by default."""
    files = Export(machine, case)
    Path(machine.log.parent.name).symlink_to(machine.log.parent)
    command: list[Word] = [files.model, "--target", "cuda"]
    shortened: list[Word] = ["--tune-time", 4 * REHEARSAL_TUNING_SECONDS]
    tuning = ["--tune", *(shortened if machine.is_simulated else [])]
    _tune(machine, files, "fp32", [*command, *tuning], findings)
    _check_artifact(machine, files, "fp32", findings)
    machine.onnxc(*command, "-o", "again.tar")
    is_same = filecmp.cmp(ARTIFACT, "again.tar", shallow=False)
    findings.require(is_same, "a build from the log differs from the tuned artifact")
    if not machine.is_simulated:
        findings.note(bench=machine.ask("bench", ARTIFACT, "--seconds", 1))


def beside_eager(machine: Machine, case: Case, precision: str, findings: Findings) -> None:
    """Tunes, and races cuDNN and cuBLAS with images in either layout."""
    files = Export(machine, case)
    build = _build_command(machine, files, precision)
    seconds = round(np.clip(findings.fair_seconds - UNTUNED_SECONDS, *TUNING_SECONDS))
    tune_time = REHEARSAL_TUNING_SECONDS if machine.is_simulated else seconds
    findings.note(tuning_seconds=tune_time)
    with findings.attempt("tuning"):
        _tune(machine, files, precision, [*build, "--tune", "--tune-time", tune_time], findings)
    if not ARTIFACT.exists():
        machine.onnxc(*build)
    with findings.attempt("onnxc run"):
        _check_artifact(machine, files, precision, findings)

    gpu = open_gpu(machine, findings)
    module, example = _load_peer(gpu, files, precision)
    peers = {"PyTorch": pytorch_engine(gpu, module, example)}
    if example.dim() == 4:
        module, example = _channels_last(copy.deepcopy(module), example)
        peers["PyTorch, channels last"] = pytorch_engine(gpu, module, example)
    _race(machine, gpu, files, precision, peers, findings)


def beside_compiled(machine: Machine, case: Case, precision: str, findings: Findings) -> None:
    """Builds from what the log has, and races torch.compile."""
    files = Export(machine, case)
    if machine.is_simulated:
        findings.leave_out("Inductor; torch.compile only traced the network")
    with ThreadPoolExecutor() as pool:
        building = pool.submit(machine.onnxc, *_build_command(machine, files, precision))
        gpu = open_gpu(machine, findings)
        module, example = _load_peer(gpu, files, precision)
        if example.dim() == 4:
            module, example = _channels_last(module, example)
        backend = "eager" if machine.is_simulated else "inductor"
        compiled: Callable[[Tensor], Tensor] = torch.compile(
            module, fullgraph=True, dynamic=False, backend=backend
        )
        peer = pytorch_engine(gpu, compiled, example)
        building.result()
    _race(machine, gpu, files, precision, {"torch.compile": peer}, findings)


def _build_command(machine: Machine, files: Export, precision: str) -> list[Word]:
    return [files.model, "--target", machine.target, "--precision", precision, "--log", machine.log]


def _tune(
    machine: Machine, files: Export, precision: str, command: list[Word], findings: Findings
) -> None:
    """Runs a tuning command, and takes its trials and a profile as samples for the cost model."""
    earlier = len(machine.log.read_text().splitlines())
    result = machine.onnxc(*command, check=False)
    findings.require(result.returncode == 0, f"tuning failed: {result.stderr[-2000:]}")
    findings.note(tuner_said=result.stderr[-500:])

    records = [json.loads(line) for line in machine.log.read_text().splitlines()]
    failures = [record for record in records[earlier:] if record["record"] == "failure"]
    for record in failures[:3]:
        config = f"{record['task']} {record['shape']}, {record['template']} {record['config']}"
        findings.require(False, f"{record['cause']}: {record['message']} ({config})")
    listing = machine.ask("candidates", *_build_command(machine, files, precision))
    trials = cost_samples.of_trials(listing, records)
    findings.note(trials=len(trials), failed_trials=len(failures))
    timing = "simulated" if machine.is_simulated else "measured"
    findings.require({one["timing"] for one in trials} == {timing}, f"no trial was {timing}")
    findings.add_samples(trials)
    with findings.attempt("profile"):
        seconds = REHEARSAL_RACE_SECONDS if machine.is_simulated else PROFILE_SECONDS
        profile = machine.ask("profile", ARTIFACT, "--seconds", seconds)
        findings.add_samples(cost_samples.of_profile(listing, profile))


def _check_artifact(machine: Machine, files: Export, precision: str, findings: Findings) -> None:
    """Runs it without PyTorch. If it is wrong, `onnxc verify` looks for the layer at fault."""
    machine.onnxc("run", ARTIFACT, "--input", files.input, "--output-dir", "outputs")
    error = relative_error(files.load(Path("outputs/output_0.npy")), files.load(files.output))
    findings.note(error=error)
    if error > TOLERANCES[precision]:
        findings.require(False, f"`onnxc run` is off by {error:.1e} of the output's range")
        with findings.attempt("verify"):
            tensors: list[Word] = ["--input", files.input, "--expect", files.output]
            machine.onnxc("verify", files.model, ARTIFACT, *tensors, timeout=DIAGNOSIS_SECONDS)


def _load_peer(gpu: TorchGpu, files: Export, precision: str) -> tuple[nn.Module, Tensor]:
    """The network and its input on the GPU. TF32 is off, as onnxc multiplies in full float32."""
    backends: Any = torch.backends
    backends.cudnn.benchmark = True
    backends.cudnn.allow_tf32 = False
    backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    dtype = torch.float16 if precision == "fp16" else torch.float32
    module = torch.load(files.module, weights_only=False).to(gpu.device, dtype)
    example = files.load(files.input).to(gpu.device)
    return module, example.to(dtype) if example.is_floating_point() else example


def _channels_last(module: Any, images: Tensor) -> tuple[nn.Module, Tensor]:
    layout = torch.channels_last
    return module.to(memory_format=layout), images.contiguous(memory_format=layout)


def _race(
    machine: Machine,
    gpu: TorchGpu,
    files: Export,
    precision: str,
    peers: dict[str, Engine],
    findings: Findings,
) -> None:
    layers = machine.ask("inspect", ARTIFACT)["variants"][0]["layers"]
    findings.note(origins=Counter(layer["config"]["origin"] for layer in layers))
    expected = files.load(files.output)
    executor = Executor(machine.runtime_library, ARTIFACT)
    engines = {ONNXC: onnxc_engine(gpu, executor, files.load(files.input), expected), **peers}
    rounds = race(gpu, engines, REHEARSAL_RACE_SECONDS if machine.is_simulated else RACE_SECONDS)
    errors = {name: relative_error(one.read_output(), expected) for name, one in engines.items()}
    findings.note(errors=errors)
    for name, error in errors.items():
        is_right = error <= TOLERANCES[precision]
        findings.require(is_right, f"{name} is off by {error:.1e} of the output's range")
    if not machine.is_simulated:
        findings.note(rounds_ms=rounds)
