"""Exports a model from Hugging Face to ONNX with Optimum, for the examples whose makers do not."""

import contextlib
import sys
import tempfile
from pathlib import Path

from huggingface_hub import cached_assets_path

import onnxc.ort


def exported(model: str, task: str) -> Path:
    """Returns the folder of the export, which is made once and kept in Hugging Face's cache."""
    folder = Path(cached_assets_path("onnxc", model, task), "export")
    if not folder.exists():
        onnxc.ort.replace_onnxruntime()  # Optimum runs its exports in order to label their axes.
        from optimum.exporters.onnx import main_export

        with tempfile.TemporaryDirectory(dir=folder.parent) as unfinished:
            with contextlib.redirect_stdout(sys.stderr):
                main_export(model, Path(unfinished, "export"), task, do_validation=False)
            Path(unfinished, "export").rename(folder)
    return folder
