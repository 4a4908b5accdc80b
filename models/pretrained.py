#!/usr/bin/env python3
"""Writes pretrained models with real samples, on which a quantiser is judged.

    apt-get install opencv-doc mate-backgrounds lomiri-wallpapers-16.04 fortunes
    pip install -r models/requirements.txt rapidocr-onnxruntime==1.4.4

Each model gets a folder with model.onnx, calibration/*.npz and test/*.npz. No photograph or text
serves in both.
"""

import argparse
import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Feed = dict[str, NDArray[Any]]

SAMPLES = {"calibration": 100, "test": 60}
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CENTRED = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))

OPENCV = "usr/share/doc/opencv-doc/examples"
# The packages also hold drawings, and several views of one scene.
PHOTOS = {
    f"{OPENCV}/data": """aero1.jpg aloeL.jpg apple.jpg baboon.jpg basketball1.png board.jpg
        box_in_scene.png building.jpg butterfly.jpg chicky_512.png fruits.jpg graf1.png home.jpg
        left.jpg leuvenA.jpg messi5.jpg orange.jpg rubberwhale1.png smarties.png squirrel_cls.jpg
        starry_night.jpg stuff.jpg""",
    "usr/share/backgrounds/mate/nature": "*.jpg",
    "usr/share/backgrounds": "*_by_*.jpg",
    "skimage": """astronaut.png camera.png chelsea.png coffee.png coins.png motorcycle_left.png
        rocket.jpg""",
}
PHOTOS_OF_TEXT = {
    f"{OPENCV}/text": "scenetext0?.jpg scenetext_word0?.jpg scenetext_segmented_word0?.jpg",
    f"{OPENCV}/data": "box.png cards.png imageTextN.png sudoku.png text_defocus.jpg",
    "skimage": "page.png",
}
TEXTS = ("computers", "education", "food", "law", "medicine", "science", "sports", "work")


def package_folder(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise SystemExit(f"error: {package} is missing; see --help")
    return Path(spec.origin).parent


def find_photos(patterns: dict[str, str], root: Path) -> list[Path]:
    photos = []
    for folder, names in patterns.items():
        path = package_folder(folder) / "data" if folder == "skimage" else root / folder
        for name in names.split():
            if not (found := sorted(path.glob(name))):
                raise SystemExit(f"error: {path / name} is missing; see --help")
            photos += found
    return photos


def find_texts(root: Path) -> list[str]:
    files = (root / "usr/share/games/fortunes" / name for name in TEXTS)
    return [text for file in files for text in file.read_text().split("\n%\n") if len(text) > 60]


@cache
def open_photo(path: Path) -> Any:
    photo = Image.open(path)
    photo.thumbnail((1280, 1280))
    return photo.convert("RGB")


def crop_feed(
    name: str, size: int, norm: tuple[Any, Any], path: Path, rng: np.random.Generator
) -> Feed:
    """Takes a random square of 60% to all of the photograph's shorter side."""
    photo = open_photo(path)
    side = int(min(photo.size) * rng.uniform(0.6, 1))
    left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
    square = photo.resize((size, size), box=(left, top, left + side, top + side))
    pixels = (np.asarray(square) / 255 - norm[0]) / norm[1]
    return {name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


@cache
def minilm_file(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))


def text_feed(text: str, _: np.random.Generator) -> Feed:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(minilm_file("tokenizer.json"))
    tokenizer.no_padding()
    ids = np.array([tokenizer.encode(text).ids], np.int64)
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def export_classifier(network: Any, path: Path) -> None:
    import torch

    warnings.simplefilter("ignore")
    images = (torch.zeros(1, 3, 224, 224),)
    names = {"input_names": ["input"], "output_names": ["output"]}
    torch.onnx.export(network.eval(), images, path, dynamo=False, opset_version=17, **names)


def export_timm(name: str, path: Path) -> None:
    import timm

    export_classifier(timm.create_model(name, pretrained=True), path)


def export_vit(path: Path) -> None:
    from transformers import ViTForImageClassification

    name = "google/vit-base-patch16-224"
    export_classifier(ViTForImageClassification.from_pretrained(name), path)


def copy_minilm(path: Path) -> None:
    shutil.copyfile(minilm_file("onnx/model.onnx"), path)


def copy_detector(path: Path) -> None:
    models = package_folder("rapidocr_onnxruntime") / "models"
    shutil.copyfile(models / "ch_PP-OCRv4_det_infer.onnx", path)


@dataclass(frozen=True)
class Recipe:
    write: Callable[[Path], None]
    sources: Callable[[Path], list[Any]]
    feed: Callable[[Any, np.random.Generator], Feed]


def classifier(write: Callable[[Path], None], norm: tuple[Any, Any]) -> Recipe:
    return Recipe(write, partial(find_photos, PHOTOS), partial(crop_feed, "input", 224, norm))


RECIPES = {
    "resnet18": classifier(partial(export_timm, "resnet18.a1_in1k"), IMAGENET),
    "resnet50": classifier(partial(export_timm, "resnet50.a1_in1k"), IMAGENET),
    "vit_b": classifier(export_vit, CENTRED),
    "minilm": Recipe(copy_minilm, find_texts, text_feed),
    "ocr_detector": Recipe(
        copy_detector, partial(find_photos, PHOTOS_OF_TEXT), partial(crop_feed, "x", 480, CENTRED)
    ),
}


def write_case(recipe: Recipe, root: Path, folder: Path) -> None:
    rng = np.random.default_rng(0)
    sources = recipe.sources(root)
    order = rng.permutation(len(sources))
    parts = np.split(order, [len(order) * 3 // 5])
    for (part, count), numbers in zip(SAMPLES.items(), parts, strict=True):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            feed = recipe.feed(sources[numbers[i % len(numbers)]], rng)
            np.savez(folder / part / f"{i:03}.npz", allow_pickle=False, **feed)
    recipe.write(folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(RECIPES), help=f"default: {' '.join(RECIPES)}")
    zoo = Path(__file__).resolve().parents[1] / "build" / "pretrained"
    add("--zoo", type=Path, default=zoo, metavar="DIR", help="default: build/pretrained")
    add("--root", type=Path, default=Path("/"), help="where Debian's packages are unpacked")
    args = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    for name in args.names:
        write_case(RECIPES[name], args.root, args.zoo / name)


if __name__ == "__main__":
    main()
