#!/usr/bin/env python3
"""Models the inner loops of the default aarch64 convolutions and matrix products.

A loop's figure is the time that its vector FMAs would take if they were alone and independent, over
the loop's time on the same model of the core, which has no caches. The model is
llvm-mca, or for the A53 and the A55 that of in_order_cores.py. Nothing is timed.
"""

import itertools
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import in_order_cores
import toolchain
from toolchain import BenchmarkError, Command, Compiler

DEFAULT_MODELS = ["squeezenet1_1", "resnet18", "mobilenet_v2", "deit_tiny_patch16_224"]
# Each preset's model in llvm-mca. LLVM has no A76 of its own, and the N1 derives from that core.
CORE_MODELS = {
    "cortex-a57": "cortex-a57",
    "cortex-a72": "cortex-a72",
    "cortex-a76": "neoverse-n1",
}
ITERATIONS = 50

Loop = tuple[str, ...]  # Instructions, with no labels.

FUNCTION = re.compile(r"^(\w+):\n(.*?)^\.Lfunc_end", re.MULTILINE | re.DOTALL)
LABEL = re.compile(r"\.LBB\w+")
VECTOR_FMA = re.compile(r"fml[as] v\d+\.4s")
FMAS_ALONE: Loop = tuple(f"fmla v{total}.4s, v30.4s, v31.s[0]" for total in range(30))


@dataclass(frozen=True)
class WeightedLoop:
    where: str
    loop: Loop
    flops: float


def count_fmas(loop: Loop) -> int:
    return sum(bool(VECTOR_FMA.match(line)) for line in loop)


def count_spills(loop: Loop) -> int:
    return sum(bool(re.search(r"\bsp\b", line)) for line in loop)


def innermost_loops(function: str) -> Iterator[Loop]:
    """Yields the code from a label to a branch back to it, where no other loop lies between."""
    lines: list[str] = []
    starts: dict[str, int] = {}
    for line in (" ".join(raw.partition("//")[0].split()) for raw in function.splitlines()):
        if line.endswith(":"):
            starts[line[:-1]] = len(lines)
        elif line and not line.startswith("."):
            lines.append(LABEL.sub(".", line))
            target = LABEL.search(line)
            if target and target[0] in starts:
                yield tuple(lines[starts[target[0]] :])
                starts.clear()
            elif line == "ret" or line.startswith("b "):
                starts.clear()


def sums_products(loop: Loop) -> bool:
    """Transforms and epilogues differ by storing results, or by their other arithmetic."""
    stores = any(line.startswith("st") and "[sp" not in line for line in loop)
    arithmetic = sum(line.startswith("f") and not line.startswith("fmov") for line in loop)
    return not stores and count_fmas(loop) > 0.75 * arithmetic


def loops_of(compiler: Compiler, model: Path, core: str) -> tuple[list[WeightedLoop], int]:
    """Returns the loops of the model's dense layers, and those layers' FLOPs."""
    dump = compiler.work_dir / f"{model.stem}-{core}"
    shutil.rmtree(dump, ignore_errors=True)
    options: Command = ["--target", f"aarch64:{core}", "--dump", dump]
    artifact = compiler.compile(model, "latest", options)
    (assembly,) = dump.glob("*module.s")
    functions = dict(FUNCTION.findall(assembly.read_text()))
    found, total_flops = [], 0
    for _, group in itertools.groupby(toolchain.launches(artifact), lambda one: one["nodes"]):
        layer = list(group)
        config = layer[-1]["config"]
        is_product = re.search("conv|matmul|attention", layer[-1]["task"])
        if not is_product or config["template"] == "depthwise_conv":
            continue
        flops = sum(launch["flops"] for launch in layer)
        total_flops += flops
        loops = [
            (launch["kernel"], loop)
            for launch in layer
            for loop in innermost_loops(functions[launch["kernel"]])
            if sums_products(loop)
        ]
        # The assembly does not tell how often each loop runs, so edge tiles count like the others.
        fmas = sum(count_fmas(loop) for _, loop in loops)
        for kernel, loop in loops:
            where = f"{model.stem} {kernel} ({config['template']})"
            found.append(WeightedLoop(where, loop, flops * count_fmas(loop) / fmas))
    return found, total_flops


def model_cycles(loops: list[Loop], core: str, program: str) -> list[float]:
    """Returns the cycles of one iteration of each loop."""
    if core in in_order_cores.CORES:
        return [in_order_cores.cycles_of(loop, core) for loop in loops]
    text = "".join("\n".join(["# LLVM-MCA-BEGIN", *loop, "# LLVM-MCA-END\n"]) for loop in loops)
    command: Command = [program, "-mtriple=aarch64", f"-mcpu={CORE_MODELS[core]}"]
    command += [f"-iterations={ITERATIONS}", "-instruction-info=0", "-resource-pressure=0"]
    totals = re.findall(r"Total Cycles: +(\d+)", toolchain.run(command, text=text))
    return [int(total) / ITERATIONS for total in totals]


def shares_of_peak(loops: list[Loop], core: str, program: str) -> dict[Loop, float]:
    alone, *cycles = model_cycles([FMAS_ALONE * 4, *loops], core, program)
    cycles_per_fma = alone / len(FMAS_ALONE * 4)
    pairs = zip(loops, cycles, strict=True)
    return {loop: count_fmas(loop) * cycles_per_fma / taken for loop, taken in pairs}


def judge(compiler: Compiler, models: list[Path], core: str, program: str) -> list[str]:
    """Returns the core's row of the table, and writes its loops to a file, worst first."""
    by_model = [loops_of(compiler, model, core) for model in models]
    found = [one for loops, _ in by_model for one in loops]
    if not found:
        raise BenchmarkError(f"found no loop of FMAs for {core}")
    share = shares_of_peak(list({one.loop for one in found}), core, program)
    found.sort(key=lambda one: share[one.loop])
    flops = sum(one.flops for one in found)

    def mean(loops: list[WeightedLoop]) -> str:
        time = sum(one.flops / share[one.loop] for one in loops)
        return f"{sum(one.flops for one in loops) / time:.1%}" if loops else ""

    with (compiler.work_dir / f"{core}.s").open("w") as file:
        for one in found:
            figures = f"{share[one.loop]:.1%} of peak, {one.flops / flops:.2%} of FLOPs"
            heading = f"// {one.where}: {figures}, {count_spills(one.loop)} stack accesses"
            print(heading, *one.loop, "", sep="\n", file=file)
    spilling = [one for one in found if count_spills(one.loop)]
    spilling_share = sum(one.flops for one in spilling) / flops
    return [
        core,
        *(mean(loops) for loops, _ in by_model),
        mean(found),
        f"{share[found[0].loop]:.0%}, {found[0].where}",
        f"{len(spilling)} of {len(found)}, with {spilling_share:.1%} of FLOPs",
        f"{flops / sum(total for _, total in by_model):.1%}",
    ]


def main() -> None:
    parser = toolchain.make_parser(__doc__, DEFAULT_MODELS)
    cores = [*in_order_cores.CORES, *CORE_MODELS]
    parser.add_argument("--cores", nargs="+", choices=cores, default=cores)
    parser.add_argument("--llvm-mca", default="llvm-mca-19", help="default: %(default)s")
    args = parser.parse_args()
    if not shutil.which(args.llvm_mca):
        raise BenchmarkError(f"{args.llvm_mca} is missing; install llvm-19 or pass --llvm-mca")
    models = [toolchain.zoo_model(args.zoo, name) for name in args.models]
    compiler = Compiler.from_arguments(args, "arm")
    header = ["Core", *args.models, "All", "Worst loop", "Loops that spill", "FLOPs in loops found"]
    rows = [judge(compiler, models, core, args.llvm_mca) for core in args.cores]
    print(toolchain.table(header, rows))
    toolchain.note(f"each core's loops, worst first, are in {compiler.work_dir}/CORE.s")


if __name__ == "__main__":
    toolchain.exit_on_error(main)
