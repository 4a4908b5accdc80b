#!/usr/bin/env python3
"""Speaks an English text into a .wav file, with Piper.

Piper is written for ONNX Runtime, and runs unchanged. This needs piper-tts and huggingface-hub, and
downloads a voice of 64 MB on first use.
"""

import argparse
import wave

from huggingface_hub import hf_hub_download

import onnxc.ort

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="The quick brown fox jumps over the lazy dog.")
    parser.add_argument("-o", "--output", default="speech.wav", help="default: speech.wav")
    args = parser.parse_args()

    onnxc.ort.replace_onnxruntime()
    from piper import PiperVoice

    voice = PiperVoice.load(*(hf_hub_download(VOICES, VOICE + ending) for ending in ("", ".json")))
    with wave.open(args.output, "wb") as sound:
        voice.synthesize_wav(args.text, sound)
        print(f"wrote {args.output} ({sound.getnframes() / sound.getframerate():.1f} s)")


if __name__ == "__main__":
    main()
