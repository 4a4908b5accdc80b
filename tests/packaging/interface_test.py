"""The names that users' scripts rely on. Later releases may add to them, and must keep them all."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from support import BUILD, TINY, InTemporaryFolder

DEVICE = "--device --gpu "
MODEL = "--dim --shape --typical --const --override --outputs --image --mean --std --bgr "
FLAGS = {
    "": DEVICE + MODEL + "-o --output --target --state --tune --tune-time --shard --threads --log "
    "--strict --precision --keep-fp32 --calibrate --max-error --max-size --dump",
    "run": DEVICE + "--input --output-dir --threads --seed",
    "bench": DEVICE + "--input --seconds --threads --dim --shape --json",
    "profile": DEVICE + "--input --seconds --threads --dim --shape --json --html --trace --log",
    "verify": DEVICE + "--input --expect --data --seed --tolerance --threads --dim --shape --json",
    "inspect": MODEL + "--declared --json",
    "deploy": DEVICE,
    "doctor": DEVICE + "--target --json",
    "targets": "--json",
    "candidates": MODEL + "--target --precision --log --json",
    "log": "",
    "log show": "--json",
    "log merge": "-o --output",
}
LAYER = "task nodes shape precision flops bytes config "
COMPARISON = "absolute_error relative_error cosine_similarity mismatches nans "
RECORD = (
    "format_version record target device threads task shape template template_version config "
    "seconds timing kernel_hash key_hash epilogue problem "
)
TARGET = "kind model cores gigahertz l2_bytes "
GPU = TARGET + (
    "registers_per_block shared_bytes_per_block shared_bytes_per_core threads_per_core "
    "blocks_per_core multiply_adds_per_core gigabytes_per_second "
)


def output_of(arguments, status=0):
    result = subprocess.run(  # noqa: UP022 (Python 3.6 has no capture_output)
        [str(BUILD / "bin/onnxc"), *arguments.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )
    if result.returncode != status:
        raise AssertionError(f"onnxc {arguments} ended with {result.returncode}:\n{result.stderr}")
    return result.stdout


def report_of(arguments, status=0):
    return json.loads(output_of(arguments + " --json", status))


class Interface(InTemporaryFolder):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        shutil.copy(TINY / "fire_op17.onnx", "m.onnx")
        output_of("m.onnx --precision fp16")

    def assert_has(self, names, expected):
        self.assertEqual([name for name in expected.split() if name not in names], [])

    def test_flags(self):
        for command, flags in FLAGS.items():
            with self.subTest(command):
                rows = re.findall(r"^  (-\S+)", output_of(command + " --help"), re.M)
                self.assert_has(",".join(rows).split(","), flags + " -h --help --version")

    def test_bench(self):
        self.assert_has(
            report_of("bench m.tar --seconds 0.01"),
            "median_ms min_ms p99_ms runs load_ms peak_rss_bytes threads timing",
        )

    def test_profile(self):
        report = report_of("profile m.tar --seconds 0.01")
        self.assert_has(
            report,
            "artifact target device dimensions threads timing clock runs run_ms layers_ms "
            "nominal_gflops nominal_gigabytes_per_second layers",
        )
        layer = report["layers"][0]
        self.assert_has(layer, LAYER + "ms share gflops launches")
        self.assert_has(layer["config"], "template knobs origin")
        self.assert_has(layer["launches"][0], "kernel ms")

    def test_verify(self):
        report = report_of("verify m.onnx m.tar --tolerance 0", status=1)
        self.assert_has(report, "passed reference seed variants")
        (variant,) = report["variants"]
        self.assert_has(
            variant,
            "dimensions passed precision differs_by_rounding tolerance outputs layer diagnosis",
        )
        self.assert_has(variant["outputs"][0], COMPARISON + "name rows rows_with_same_top")
        self.assert_has(variant["layer"], LAYER + COMPARISON + "number")

    def test_inspect(self):
        model = report_of("inspect m.onnx")
        self.assert_has(
            model,
            "kind opsets inputs symbolic_dimensions outputs operators assumed_flags compiles "
            "obstacle flops metadata needs_fixed_inputs",
        )
        self.assert_has(
            report_of("inspect m.onnx --declared"),
            "kind ir_version producer_name domain model_version doc_string graph_name "
            "graph_doc_string metadata inputs overridable_inputs outputs data_files",
        )
        artifact = report_of("inspect m.tar")
        self.assert_has(
            artifact, "kind producer target device module_bytes weights_bytes metadata variants"
        )
        self.assert_has(artifact["device"], "backend architecture features")
        (variant,) = artifact["variants"]
        self.assert_has(
            variant,
            "dimensions inputs outputs flops arena_bytes thread_scratch_bytes input_bytes "
            "output_bytes states layers",
        )
        self.assert_has(variant["layers"][0], LAYER)
        for tensor in model["inputs"] + model["outputs"] + variant["inputs"] + variant["outputs"]:
            self.assert_has(tensor, "name type shape")

    def test_doctor(self):
        report = report_of("doctor --target host")
        self.assert_has(
            report,
            "device reachable architecture platform features clusters memory_bytes "
            "free_memory_bytes kernel glibc backends",
        )
        self.assert_has(report["clusters"][0], "cores big max_khz")
        self.assert_has(report["backends"][0], "backend status target processor simulated detail")

    def test_targets(self):
        by_kind = {target["kind"]: target for target in report_of("targets")}
        self.assert_has(by_kind, "x86-64 aarch64 armv7 cuda opencl mali")
        self.assert_has(
            by_kind["aarch64"],
            TARGET + "l1_bytes features schedule_for vector_bytes vector_registers "
            "multiplies_by_lane multiply_adds_per_cycle loads_per_cycle multiply_add_latency "
            "overlaps_loads",
        )
        self.assert_has(by_kind["cuda"], GPU + "compute_capability ptx_version")
        self.assert_has(
            by_kind["mali"],
            GPU + "features registers_per_thread registers_per_core has_shared_memory "
            "threads_per_block warp_size load_bytes_per_core launch_microseconds",
        )

    def test_log(self):
        Path("mine.json").write_text('{"kind": "armv7", "model": "mine", "base": "cortex-a7"}')
        output_of("m.onnx --target mine.json --tune -o mine.tar")
        first_line = Path("onnxc-tuning/armv7.jsonl").read_text().splitlines()[0]
        self.assert_has(json.loads(first_line), RECORD + "target_fields")
        self.assert_has(report_of("log show")[0], RECORD + "trials failures")
