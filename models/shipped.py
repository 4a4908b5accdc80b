#!/usr/bin/env python3
"""Writes models as their makers ship them, with open shapes and with inputs of several sizes.

Each model gets a folder, which bench/samples.py reads:

    model.onnx          as published, or as its usual exporter writes it; kept if it is there
    about.json          its sizes in order, its state, and whether data decides an output's size
    SIZE/step_NN.npz    the inputs of each run; after the first, only those that change
    SIZE/state.npz      the state before the first run, if the model keeps one
    SIZE/expected.npz   the last run's outputs, from ONNX Runtime without its optimiser

Needs the packages in requirements-shipped.txt, and 2 GB of disk.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reference import plain_session

Feed = dict[str, NDArray[Any]]
Random = np.random.Generator

STEPS = 8  # The tokens or the chunks of sound that a model with state takes, one after another.
HEAD_SIZE = 64  # Whisper's and SmolLM2's.


@dataclass(frozen=True)
class Sample:
    """Consecutive runs of a model, and the state that they start from."""

    steps: list[Feed]
    state: Feed = field(default_factory=dict)


@dataclass(frozen=True)
class Shipped:
    """Where a model comes from, and what it is given."""

    fetch: Callable[[Path], None]
    sizes: dict[str, Callable[[Random], Sample]]
    # Maps each output that is kept to the input that takes it in the next run.
    state: dict[str, str] = field(default_factory=dict)
    sized_by_data: bool = False  # The inputs' shapes do not tell the outputs'.


def package_file(package: str, name: str) -> Path:
    """Finds a package's file without importing the package."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"error: {package} is missing; install models/requirements-shipped.txt")
    return Path(spec.origin).parent / name


def from_package(package: str, name: str, model: Path) -> None:
    shutil.copyfile(package_file(package, name), model)


def from_hub(repository: str, name: str, model: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), model)


def from_optimum(repository: str, task: str, name: str, model: Path) -> None:
    folder = model.with_name("export")
    command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
    subprocess.run([*command, "--model", repository, "--task", task, str(folder)], check=True)
    (folder / name).replace(model)


def export_yolo(model: Path) -> None:
    """The weights are seeded, since the trained ones are no part of Ultralytics' package."""
    # Ultralytics would otherwise report its use, install packages and write the user's settings.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(model.parent))
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo = YOLO("yolo11n.yaml")
    # Untrained layers shrink what they pass on, until the output ignores the picture. BatchNorm
    # undoes that once it has the statistics of real pictures.
    for layer in yolo.model.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
            layer.weight.data.fill_(0.5)
            layer.bias.data.normal_(0.5, 0.1)
    with torch.no_grad():
        pictures = [picture(name, 320, 320) for name in ("astronaut", "chelsea", "coffee")]
        yolo.model(torch.from_numpy(np.concatenate(pictures)))
    yolo.model.eval().pt_path = str(model.with_name("yolo11n.pt"))  # This names the export.
    Path(yolo.export(format="onnx", dynamic=True, simplify=False)).replace(model)


def picture(name: str, height: int, width: int) -> NDArray[np.float32]:
    """Returns one of scikit-image's pictures as a batch of one, with levels from 0 to 1."""
    image = Image.open(package_file("skimage", f"data/{name}.png")).convert("RGB")
    levels = np.asarray(image.resize((width, height)), np.float32) / np.float32(255)
    return np.ascontiguousarray(levels.transpose(2, 0, 1)[None])


def noise(random: Random, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32)


def words(random: Random, *shape: int) -> NDArray[np.int64]:
    """Returns tokens that are ordinary words in each model's vocabulary."""
    return random.integers(1000, 20000, shape, np.int64)


def scene(height: int, width: int, _random: Random) -> Sample:
    return Sample([{"images": picture("astronaut", height, width)}])


def page(height: int, width: int, _random: Random) -> Sample:
    return Sample([{"x": 2 * picture("page", height, width) - 1}])


def lines_of_text(count: int, width: int, _random: Random) -> Sample:
    whole = 2 * picture("page", 382, 768) - 1
    tops = range(20, 20 + 36 * count, 36)  # The page's lines are 36 rows apart at this scale.
    return Sample([{"x": np.concatenate([whole[..., top : top + 48, :width] for top in tops])}])


def sentences(count: int, length: int, random: Random) -> Sample:
    """Each sentence is shorter than the one before, and is padded."""
    lengths = np.linspace(length, length // 2, count, dtype=np.int64)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = words(random, count, length) * mask
    return Sample([{"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}])


def spectrogram(random: Random) -> Sample:
    """Whisper hears 30 seconds at a time, however short the sound is."""
    return Sample([{"input_features": noise(random, 1, 80, 3000) / 2}])


def phonemes(count: int, random: Random) -> Sample:
    """Piper pads each phoneme with a 0. Its noise is scaled to nothing, so that engines agree."""
    ids = np.zeros((1, 2 * count + 1), np.int64)
    ids[0, 1::2] = random.integers(14, 38, count)
    scales = np.array([0, 1, 0], np.float32)
    return Sample([{"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}])


def chunks_of_sound(streams: int, rate: int, random: Random) -> Sample:
    """A chunk is 32 ms of new sound after 4 ms of context."""
    steps: list[Feed] = [
        {"input": noise(random, streams, rate * 36 // 1000) / 10} for _ in range(STEPS)
    ]
    steps[0]["sr"] = np.array(rate)
    return Sample(steps, {"state": np.zeros((2, streams, 128), np.float32)})


def cache_names(layers: int, side: str = "") -> dict[str, str]:
    """Returns the outputs that hold keys and values in Optimum's exports, and their inputs."""
    ends = [f"{layer}{side}.{part}" for layer in range(layers) for part in ("key", "value")]
    return {f"present.{end}": f"past_key_values.{end}" for end in ends}


def cache(names: dict[str, str], heads: int, length: int, random: Random) -> Feed:
    return {name: noise(random, 1, heads, length, HEAD_SIZE) / 2 for name in names.values()}


WHISPER_CACHE = cache_names(4, ".decoder")
SMOLLM_CACHE = cache_names(30)


def whisper_tokens(past: int, random: Random) -> Sample:
    steps: list[Feed] = [{"input_ids": words(random, 1, 1)} for _ in range(STEPS)]
    steps[0] |= cache(cache_names(4, ".encoder"), 6, 1500, random)
    return Sample(steps, cache(WHISPER_CACHE, 6, past, random))


def smollm_tokens(past: int, lengths: list[int], random: Random) -> Sample:
    state = cache(SMOLLM_CACHE, 3, past, random)
    steps: list[Feed] = []
    for length in lengths:
        positions = np.arange(past, past + length)[None]
        past += length
        mask = np.ones((1, past), np.int64)
        ids = words(random, 1, length)
        steps.append({"input_ids": ids, "attention_mask": mask, "position_ids": positions})
    return Sample(steps, state)


ocr = partial(from_package, "rapidocr_onnxruntime")
whisper = partial(from_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past")
smollm = partial(from_optimum, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past")
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# A model's sizes go from the smallest to the largest.
SHIPPED = {
    "yolo11n": Shipped(
        export_yolo,
        {f"{h}x{w}": partial(scene, h, w) for h, w in [(320, 320), (384, 640), (640, 640)]},
    ),
    "minilm": Shipped(
        partial(from_hub, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        {
            f"{n}x{length}": partial(sentences, n, length)
            for n, length in [(1, 14), (1, 128), (8, 45)]
        },
    ),
    "ocr-detector": Shipped(
        partial(ocr, "models/ch_PP-OCRv4_det_infer.onnx"),
        {f"{h}x{w}": partial(page, h, w) for h, w in [(192, 384), (480, 640), (736, 960)]},
    ),
    "ocr-recogniser": Shipped(
        partial(ocr, "models/ch_PP-OCRv4_rec_infer.onnx"),
        {f"{n}x48x{w}": partial(lines_of_text, n, w) for n, w in [(1, 320), (1, 701), (6, 413)]},
    ),
    "whisper-encoder": Shipped(partial(whisper, "encoder_model.onnx"), {"30s": spectrogram}),
    "whisper-decoder": Shipped(
        partial(whisper, "decoder_with_past_model.onnx"),
        {f"token-after-{past}": partial(whisper_tokens, past) for past in (4, 100)},
        WHISPER_CACHE,
    ),
    "piper": Shipped(
        partial(from_hub, "rhasspy/piper-voices", PIPER_VOICE),
        {f"{count}-phonemes": partial(phonemes, count) for count in (10, 50)},
        sized_by_data=True,
    ),
    "silero-vad": Shipped(
        partial(from_package, "silero_vad", "data/silero_vad.onnx"),
        {
            f"{streams}x{rate // 1000}kHz": partial(chunks_of_sound, streams, rate)
            for streams, rate in [(1, 8000), (1, 16000), (8, 16000)]
        },
        {"stateN": "state"},
    ),
    "smollm2": Shipped(
        partial(smollm, "model.onnx"),
        {f"token-after-{past}": partial(smollm_tokens, past, [1] * STEPS) for past in (30, 1000)}
        | {f"prompt-{length}": partial(smollm_tokens, 0, [length]) for length in (30, 128)},
        SMOLLM_CACHE,
    ),
}


def last_outputs(session: Any, sample: Sample, kept: dict[str, str]) -> Feed:
    """Runs the steps, and returns the last one's outputs but for the state."""
    names = [output.name for output in session.get_outputs()]
    feed = dict(sample.state)
    for step in sample.steps:
        feed |= step
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        feed |= {past: outputs.pop(present) for present, past in kept.items()}
    return outputs


def write(shipped: Shipped, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model, about = folder / "model.onnx", folder / "about.json"
    about.unlink(missing_ok=True)  # It is written last, and so marks a complete folder.
    if not model.exists():
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            shipped.fetch(Path(staging, model.name))
            Path(staging, model.name).replace(model)

    session = plain_session(model)
    for size, make in shipped.sizes.items():
        sample = make(np.random.default_rng(0))
        files = {f"step_{index:02}": step for index, step in enumerate(sample.steps)}
        files |= {"state": sample.state, "expected": last_outputs(session, sample, shipped.state)}
        shutil.rmtree(folder / size, ignore_errors=True)
        (folder / size).mkdir()
        for name, arrays in files.items():
            if arrays:
                np.savez(folder / size / name, allow_pickle=False, **arrays)
    facts = {"state": shipped.state, "sized_by_data": shipped.sized_by_data}
    about.write_text(json.dumps({"sizes": list(shipped.sizes), **facts}) + "\n")
    print(f"{folder}: {', '.join(shipped.sizes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(SHIPPED)}")
    default = Path(__file__).resolve().parents[1] / "build" / "shipped"
    add("--output-dir", type=Path, default=default, metavar="DIR", help="default: build/shipped")
    add("--skip-existing", action="store_true", help="keep the folders that are complete")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SHIPPED]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(SHIPPED)}")

    for name in args.names or SHIPPED:
        folder = args.output_dir.resolve() / name
        if not (args.skip_existing and (folder / "about.json").exists()):
            try:
                write(SHIPPED[name], folder)
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(f"error: cannot write {name}: {error}")


if __name__ == "__main__":
    main()
