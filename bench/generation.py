"""Generates tokens with a decoder in onnxc and in ONNX Runtime, and compares them and their times.

    build/shipped-venv/bin/python models/shipped.py smollm2
    build/bench-venv/bin/python bench/generation.py [MODEL.onnx]

The model is by default that SmolLM2-135M. Another must have the inputs of Optimum's exports.

Both engines read the same seeded prompt, and then each feeds itself the likeliest token that it has
not yet said, since a repeated token would prove little. They take turns, a few tokens at a time.
ONNX Runtime's cache stays in its own buffers.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from toolchain import BUILD_DIR, exit_on_error, shipped_model

Tokens = NDArray[np.int64]
Step = Callable[[dict[str, Tokens]], NDArray[np.float32]]  # Takes new tokens, and gives logits.
EmptyCache = dict[str, NDArray[np.float32]]

TOKENS_IN_TURN = 8


@dataclass(frozen=True)
class Decoder:
    """A model that one engine has loaded."""

    start: Callable[[], Step]  # Begins a text, with an empty cache.
    megabytes: float


def load_onnxc(
    model: Path, threads: int, precision: str | None = None
) -> tuple[Decoder, EmptyCache]:
    sys.path.insert(0, str(BUILD_DIR.parent / "python"))
    onnxc = importlib.import_module("onnxc")
    warnings.simplefilter("ignore", onnxc.CompileWarning)  # It says that nothing is tuned.
    with tempfile.TemporaryDirectory() as folder:
        artifact = onnxc.compile(
            model,
            output=Path(folder) / "decoder.tar",
            state={"present.*": "past_key_values.*"},
            precision=precision,
        )
        megabytes = artifact.stat().st_size / 1e6
        loaded = onnxc.load(artifact, threads=threads)

    def start() -> Step:
        stream = loaded.stream()
        return lambda feed: np.asarray(
            stream.run({port.name: feed[port.name] for port in loaded.inputs})["logits"]
        )

    return Decoder(start, megabytes), {
        past.name: np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
        for past in loaded.states
    }


def load_onnxruntime(model: Path, threads: int, empty: EmptyCache) -> Decoder:
    import onnxruntime

    from adapters.onnxruntime import open_session

    # Its workers would otherwise spin through the other engine's turn.
    session = open_session(model, threads, spin_between_runs=False)
    as_value = onnxruntime.OrtValue.ortvalue_from_numpy
    inputs = {port.name for port in session.get_inputs()}
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in empty)]

    def start() -> Step:
        cache = {name: as_value(array) for name, array in empty.items()}

        def step(feed: dict[str, Tokens]) -> NDArray[np.float32]:
            values = {name: as_value(array) for name, array in feed.items() if name in inputs}
            logits, *present = session.run_with_ort_values(outputs, values | cache)
            cache.update(zip(list(cache), present, strict=True))
            return np.asarray(logits.numpy())

        return step

    files = model.parent.glob(f"{model.name}*")  # Its weights may lie beside it.
    return Decoder(start, sum(file.stat().st_size for file in files) / 1e6)


def feed_of(tokens: Tokens, past: int = 0) -> dict[str, Tokens]:
    return {
        "input_ids": tokens[None],
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens), dtype=np.int64)[None],
    }


def seeded_prompt(length: int) -> Tokens:
    return np.random.default_rng(0).integers(1000, 20000, length, np.int64)


class Generator:
    """Generates greedily with one engine, and records its tokens and their times."""

    def __init__(self, step: Step, prompt: Tokens) -> None:
        self.step = step
        self.length = 0
        self.tokens: list[int] = []
        self.prompt_seconds = self.feed(prompt)
        self.token_seconds: list[float] = []

    def feed(self, tokens: Tokens) -> float:
        feed = feed_of(tokens, self.length)
        self.length += len(tokens)
        start = time.perf_counter()
        logits = self.step(feed)
        seconds = time.perf_counter() - start
        scores = logits[0, -1].copy()
        scores[self.tokens] = -np.inf
        self.tokens.append(int(scores.argmax()))
        return seconds

    def take_turn(self) -> None:
        for _ in range(TOKENS_IN_TURN):
            self.token_seconds.append(self.feed(np.array(self.tokens[-1:], np.int64)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--context", type=int, default=1000, help="tokens in the prompt")
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    model = arguments.model or shipped_model(BUILD_DIR / "shipped", "smollm2")
    prompt = seeded_prompt(arguments.context)
    own, empty = load_onnxc(model, arguments.threads)
    print(f"artifact: {own.megabytes:.0f} MB")
    ours = Generator(own.start(), prompt)
    theirs = Generator(load_onnxruntime(model, arguments.threads, empty).start(), prompt)
    for _ in range(arguments.turns):
        ours.take_turn()
        theirs.take_turn()

    print("| | onnxc, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|")
    for name, mine, peer in [
        ("Prompt", ours.prompt_seconds, theirs.prompt_seconds),
        ("Token", statistics.median(ours.token_seconds), statistics.median(theirs.token_seconds)),
    ]:
        print(f"| {name} | {1e3 * mine:.1f} | {1e3 * peer:.1f} | {peer / mine:.2f}x |")
    if ours.tokens != theirs.tokens:
        sys.exit(f"the tokens differ:\n{ours.tokens}\n{theirs.tokens}")
    print(f"all {len(ours.tokens)} tokens agree")


if __name__ == "__main__":
    exit_on_error(main)
