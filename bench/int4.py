"""Compares a decoder in int4 with its float32, with MatMulNBits and with llama.cpp's Q4_0.

    apt-get install fortunes
    pip install onnxruntime onnx-ir transformers torch gguf
    micromamba create -p LLAMA -c conda-forge llama.cpp
    python bench/int4.py build/shipped/smollm2/model.onnx --work WORK --llama-cpp LLAMA/bin

generation.py says how to get the model, and how the engines take turns. ONNX Runtime's own
quantiser makes the MatMulNBits file, in blocks of 32 and with accuracy_level 4. llama.cpp is timed
by llama-bench, after the others. conda-forge's build of it has no AVX2, so build it for your CPU to
compare speeds fairly.

Perplexity is measured as llama-perplexity does: the text is cut into chunks, and the second half of
each is scored. The divergence is Kullback and Leibler's, from float32's predictions of those.
"""

import argparse
import logging
import os
import statistics
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from generation import (
    TOKENS_IN_TURN,
    Decoder,
    Generator,
    Tokens,
    feed_of,
    load_onnxc,
    load_onnxruntime,
    seeded_prompt,
)
from llama_peer import LlamaCpp

FLOAT, OWN, PEER = "onnxc, float32", "onnxc, int4", "ONNX Runtime, MatMulNBits"
LLAMA = "llama.cpp, Q4_0"
CHUNK = 512

Columns = dict[str, dict[str, str]]  # Keyed by heading, and then by engine.


def matmul_n_bits_file(model: Path, work: Path) -> Path:
    path = work / "matmul-n-bits.onnx"
    if not path.exists():
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.disable(logging.INFO)
        quantizer = MatMulNBitsQuantizer(str(model), block_size=32, accuracy_level=4)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    return path


def load_decoders(arguments: argparse.Namespace) -> dict[str, Decoder]:
    threads = arguments.threads
    floats, empty = load_onnxc(arguments.model, threads)
    decoders = {FLOAT: floats, OWN: load_onnxc(arguments.model, threads, "int4")[0]}
    files = {"MatMulNBits": matmul_n_bits_file(arguments.model, arguments.work)}
    if arguments.genai:
        files["GenAI's file"] = arguments.genai
    for name, file in files.items():
        decoders[f"ONNX Runtime, {name}"] = load_onnxruntime(file, threads, empty)
        decoders[f"onnxc, {name}"] = load_onnxc(file, threads)[0]
    return decoders


def log_probabilities(decoder: Decoder, chunk: Tokens) -> NDArray[np.float32]:
    """Returns the predictions of the tokens that follow the chunk's middle one."""
    logits = decoder.start()(feed_of(chunk))[0, CHUNK // 2 : -1]
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def measure_quality(
    decoders: dict[str, Decoder], llama: LlamaCpp | None, arguments: argparse.Namespace
) -> Columns:
    from transformers import AutoTokenizer

    # The file's fortunes are parted by lines of "%", and laid out with tabs.
    fortunes = arguments.text.read_text().split("\n%\n")
    text = "\n".join(" ".join(fortune.split()) for fortune in fortunes)
    tokenizer = AutoTokenizer.from_pretrained(arguments.checkpoint)
    tokens = np.array(tokenizer.encode(text, verbose=False), np.int64)
    surprises: dict[str, list[float]] = {name: [] for name in decoders}
    divergences: dict[str, list[float]] = {name: [] for name in decoders}
    for chunk in tokens[: arguments.chunks * CHUNK].reshape(arguments.chunks, CHUNK):
        predictions = {name: log_probabilities(one, chunk) for name, one in decoders.items()}
        exact, following = predictions[FLOAT], chunk[CHUNK // 2 + 1 :, None]
        for name, predicted in predictions.items():
            surprises[name].append(-float(np.take_along_axis(predicted, following, 1).mean()))
            divergences[name].append(float((np.exp(exact) * (exact - predicted)).sum(1).mean()))
    perplexities = {name: float(np.exp(np.mean(values))) for name, values in surprises.items()}
    if llama:
        (plain := arguments.work / "text.txt").write_text(text)
        perplexities[LLAMA] = llama.perplexity(plain, CHUNK, arguments.chunks, arguments.threads)
    return {
        "Perplexity": {name: f"{value:.2f}" for name, value in perplexities.items()},
        "Divergence": {name: f"{np.mean(values):.3f}" for name, values in divergences.items()},
    }


def measure_speed(
    decoders: dict[str, Decoder], llama: LlamaCpp | None, context: int, threads: int, turns: int
) -> Columns:
    prompt = seeded_prompt(context)
    generators = {name: Generator(one.start(), prompt) for name, one in decoders.items()}
    for _ in range(turns):
        for generator in generators.values():
            generator.take_turn()
    reading = {name: context / one.prompt_seconds for name, one in generators.items()}
    saying = {name: 1 / statistics.median(one.token_seconds) for name, one in generators.items()}
    if llama:
        reading[LLAMA] = llama.tokens_per_second(threads, 0, context, 0)
        saying[LLAMA] = llama.tokens_per_second(threads, context, 0, turns * TOKENS_IN_TURN)
    print(
        f"After {context} tokens, int4 generates {saying[OWN] / saying[FLOAT]:.2f}x as fast as "
        f"float32, and {saying[OWN] / saying[PEER]:.2f}x as fast as ONNX Runtime's MatMulNBits."
    )
    return {
        f"Prompt of {context}, tokens/s": {name: f"{rate:.0f}" for name, rate in reading.items()},
        f"After {context}, tokens/s": {name: f"{rate:.1f}" for name, rate in saying.items()},
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="keeps this model's peers' files")
    parser.add_argument("--checkpoint", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--llama-cpp", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--genai", type=Path, help="the int4 model from GenAI's builder")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/games/fortunes/literature"))
    parser.add_argument("--chunks", type=int, default=8, help="0 skips the perplexity")
    parser.add_argument("--contexts", type=int, nargs="*", default=[128, 1000])
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--threads", type=int, default=1)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    arguments.work.mkdir(parents=True, exist_ok=True)
    decoders = load_decoders(arguments)
    sizes = {name: decoder.megabytes for name, decoder in decoders.items()}
    llama = None
    if arguments.llama_cpp:
        llama = LlamaCpp(arguments.llama_cpp, arguments.checkpoint, arguments.work)
        sizes[LLAMA] = llama.megabytes

    columns = {"MB": {name: f"{size:.1f}" for name, size in sizes.items()}}
    for context in arguments.contexts:
        columns |= measure_speed(decoders, llama, context, arguments.threads, arguments.turns)
    if arguments.chunks > 0:
        columns |= measure_quality(decoders, llama, arguments)
    print(f"\n| | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name in sizes:
        print(f"| {name} | {' | '.join(column.get(name, '') for column in columns.values())} |")


if __name__ == "__main__":
    main()
