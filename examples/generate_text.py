#!/usr/bin/env python3
"""Answers a question with SmolLM2-135M, whose cache of keys and values stays in the executor.

This uses onnxc's own API, since ONNX Runtime's has no state. It needs optimum-onnx. On first use it
downloads 270 MB, and exports the model to ONNX.
"""

import argparse
import warnings

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import onnxc
from exported import exported

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=100, help="the most to say; default: 100")
    args = parser.parse_args()

    folder = exported(MODEL, "text-generation-with-past")
    artifact = folder / f"onnxc-{onnxc.__version__}.tar"
    if not artifact.exists():
        warnings.simplefilter("ignore", onnxc.CompileWarning)  # It would advise us to tune.
        onnxc.compile(folder / "model.onnx", artifact, state={"present.*": "past_key_values.*"})
    stream = onnxc.load(artifact, map_file=True).stream()

    tokenizer = AutoTokenizer.from_pretrained(folder)
    printer = TextStreamer(tokenizer, skip_special_tokens=True)
    chat = [{"role": "user", "content": args.question}]
    new = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    length = 0
    for _ in range(args.tokens):
        past, length = length, length + len(new)
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(past, length)[None],
        }
        new = [int(stream.run(feed)["logits"][0, -1].argmax())]
        printer.put(np.array(new))
        if new == [tokenizer.eos_token_id]:
            break
    printer.end()


if __name__ == "__main__":
    main()
