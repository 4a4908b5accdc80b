#!/usr/bin/env python3
"""Ranks sentences by how near their meaning is to that of the first, with all-MiniLM-L6-v2.

This is a program for ONNX Runtime, but for one import. It needs huggingface-hub and tokenizers, and
downloads 90 MB on first use.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import onnxc.ort as onnxruntime

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
SAMPLES = [
    "How do I make my model run faster?",
    "The soup needs a little more salt.",
    "Ways to speed up neural network inference",
    "Trains to the coast leave every hour.",
]


def embed(sentences: list[str]) -> NDArray[np.float32]:
    """Returns a vector of length 1 for each sentence: the mean of its tokens' vectors."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])

    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (tokens,) = session.run(["last_hidden_state"], feed)
    sums = (tokens * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SAMPLES)
    sentences = parser.parse_args().sentences
    vectors = embed(sentences)
    for similarity, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
