#!/usr/bin/env python3
"""Reads the text in a picture with RapidOCR, whose package has the PP-OCR models.

RapidOCR is written for ONNX Runtime, and runs unchanged. The sample page comes with scikit-image.
"""

import argparse
import importlib.resources

import onnxc.ort


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="default: a photograph of a printed page")
    picture = parser.parse_args().picture or importlib.resources.files("skimage") / "data/page.png"

    onnxc.ort.replace_onnxruntime()
    from rapidocr import RapidOCR

    result = RapidOCR(params={"Global.log_level": "error"})(str(picture))
    for line, score in zip(result.txts or (), result.scores or (), strict=True):
        print(f"{score:4.2f}  {line}")


if __name__ == "__main__":
    main()
