#!/usr/bin/env python3
"""Writes down the English speech in a .wav file, with Whisper. speak.py makes such a file.

This needs optimum-onnx. On first use it downloads 150 MB, and exports the model to ONNX.
"""

import argparse
import sys
import wave

import numpy as np
from numpy.typing import NDArray
from transformers import WhisperProcessor

import onnxc.ort as onnxruntime
from exported import exported

MODEL = "openai/whisper-tiny"
RATE = 16000
WINDOW = 30 * RATE  # Whisper hears this many samples at a time.
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 224


def read_wav(path: str) -> NDArray[np.float32]:
    """Returns one channel at Whisper's rate."""
    with wave.open(path) as sound:
        if sound.getsampwidth() != 2 or sound.getnframes() == 0:
            raise wave.Error("it must have samples of 16 bits")
        frames = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        samples = frames.reshape(-1, sound.getnchannels()).mean(axis=1) / 2**15
        length = max(len(samples) * RATE // sound.getframerate(), 1)
    resampled = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    return resampled.astype(np.float32)


class Whisper:
    def __init__(self) -> None:
        folder = exported(MODEL, "automatic-speech-recognition-with-past")
        self.processor = WhisperProcessor.from_pretrained(folder)
        self.encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
        self.decoder = onnxruntime.InferenceSession(folder / "decoder_model_merged.onnx")

    def transcribe(self, samples: NDArray[np.float32]) -> str:
        tokenizer = self.processor.tokenizer
        features = self.processor(samples, sampling_rate=RATE, return_tensors="np").input_features
        (heard,) = self.encoder.run(None, {"input_features": features})
        cache = {
            past.name: np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)  # type: ignore[type-var]
            for past in self.decoder.get_inputs()
            if past.name.startswith("past_key_values.")
        }
        outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
        new, said = tokenizer.convert_tokens_to_ids(PROMPT), list[int]()
        while len(said) < MOST_TOKENS and new != [tokenizer.eos_token_id]:
            feed = {"input_ids": [new], "encoder_hidden_states": heard, **cache}
            logits, *present = self.decoder.run(outputs, feed | {"use_cache_branch": [bool(said)]})
            # Only the first step computes the keys and values of the sound.
            for name, value in zip(list(cache), present, strict=True):
                if not said or ".decoder." in name:
                    cache[name] = value
            new = [int(logits[0, -1].argmax())]
            said += new
        return str(tokenizer.decode(said, skip_special_tokens=True)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", nargs="?", default="speech.wav", help="default: speech.wav")
    path = parser.parse_args().sound
    try:
        samples = read_wav(path)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"error: cannot read {path}: {error}")
    whisper = Whisper()
    for start in range(0, len(samples), WINDOW):
        print(whisper.transcribe(samples[start : start + WINDOW]))


if __name__ == "__main__":
    main()
