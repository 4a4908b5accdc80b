"""Operators that slide a window over an image or a signal, or that sample one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .problem import (
    Case,
    Problem,
    Tensor,
    constant,
    floats,
    integers,
    node,
    normal,
    uniform,
    weights,
)


def grown(shape: Sequence[int], n: int) -> Tensor:
    """Returns an image whose first spatial axis grows with the scale."""
    return normal(shape[0], shape[1], shape[2] * n, *shape[3:])


def conv(name: str, image: list[int], filters: list[int], **attributes: Any) -> Case:
    op = name.partition("/")[0]
    pads = [(taps - 1) // 2 for taps in filters[2:]] * 2
    return Case(
        name, lambda n: node(op, grown(image, n), weights(*filters), pads=pads, **attributes)
    )


def pool(name: str, image: list[int], taps: int, stride: int, **attributes: Any) -> Case:
    axes = len(image) - 2
    attributes |= {"kernel_shape": [taps] * axes, "strides": [stride] * axes}
    attributes |= {"pads": [(taps - 1) // 2 if taps > stride else 0] * 2 * axes}
    return Case(name, lambda n: node(name.partition("/")[0], grown(image, n), **attributes))


def resize(form: str, image: list[int], scale: float, **attributes: Any) -> Case:
    scales = floats([1, 1] + [scale] * (len(image) - 2))
    return Case(
        f"Resize/{form}", lambda n: node("Resize", grown(image, n), None, scales, **attributes)
    )


def grid_sample(form: str, image: list[int], points: list[int], **attributes: Any) -> Case:
    def build(n: int) -> Problem:
        grid = uniform(-1.05, 1.05, image[0], points[0] * n, *points[1:], len(points))
        return node("GridSample", normal(*image), grid, **attributes)

    return Case(f"GridSample/{form}", build)


def col2im(form: str, channels: int, side: int, taps: int, stride: int) -> Case:
    def build(n: int) -> Problem:
        blocks = ((side * n - taps) // stride + 1) * ((side - taps) // stride + 1)
        columns = normal(1, channels * taps * taps, blocks)
        shapes = constant([side * n, side]), constant([taps, taps])
        return node("Col2Im", columns, *shapes, strides=[stride] * 2)

    return Case(f"Col2Im/{form}", build)


def deform_conv(n: int) -> Problem:
    offsets, modulation = normal(1, 18, 32 * n, 32), uniform(0, 1, 1, 9, 32 * n, 32)
    image = normal(1, 64, 32 * n, 32)
    return node("DeformConv", image, weights(64, 64, 3, 3), offsets, None, modulation, pads=[1] * 4)


def regions(count: int) -> Tensor:
    """Returns boxes of 32 to 400 pixels a side in a picture of 800 x 1216, as x, y, x, y."""
    shares = uniform(0, 1, count, 4)
    sides = 32 + 368 * shares[:, 2:]
    corners = shares[:, :2] * (np.array([1216, 800], np.float32) - sides)
    return np.hstack([corners, corners + sides])


def roi_align(form: str, **attributes: Any) -> Case:
    def build(n: int) -> Problem:
        operands = normal(1, 256, 50, 76), regions(100 * n), integers(1, 100 * n)
        bins = {"output_height": 7, "output_width": 7}
        return node("RoiAlign", *operands, spatial_scale=1 / 16, **bins, **attributes)

    return Case(f"RoiAlign/{form}", build)


def max_roi_pool(n: int) -> Problem:
    boxes = np.pad(regions(30 * n), [(0, 0), (1, 0)])
    image = normal(1, 256, 50, 76)
    return node("MaxRoiPool", image, boxes, pooled_shape=[7, 7], spatial_scale=1 / 16)


def stft(window: int, step: int) -> Case:
    hann = floats(np.hanning(window))
    frames = [(48_000 * n - window) // step + 1 for n in (1, 10)]
    return Case(
        f"STFT/{window}",
        lambda n: node("STFT", normal(1, 48_000 * n, 1), constant(step), hann),
        growth=frames[1] / frames[0],
    )


def exact_dft(signal: Tensor) -> list[Tensor]:
    spectrum = np.fft.fft(signal.astype(np.float64).view(np.complex128), axis=1)
    return [np.concatenate([spectrum.real, spectrum.imag], axis=-1).astype(np.float32)]


def dft_by_length(form: str, rows: int, short: int, long: int) -> Case:
    return Case(
        f"DFT/{form}",
        lambda n: node("DFT", normal(rows, short if n == 1 else long, 2)),
        growth=long * math.log(long) / (short * math.log(short)),
        exact=exact_dft,
    )


FAMILIES = {
    "Convolution": [
        conv("Conv/3x3", [1, 64, 28, 56], [64, 64, 3, 3]),
        conv("Conv/first-layer", [1, 3, 112, 224], [64, 3, 7, 7], strides=[2, 2]),
        conv("Conv/depthwise", [1, 96, 56, 56], [96, 1, 7, 7], group=96),
        conv("Conv/grouped", [1, 128, 28, 56], [128, 4, 3, 3], group=32),
        conv("Conv/one-channel", [1, 1, 270, 480], [1, 1, 11, 11]),
        conv("Conv/1d", [1, 128, 500], [128, 128, 7]),
        conv("Conv/1d-filter-bank", [1, 1, 16000], [258, 1, 256], strides=[128]),
        conv("Conv/3d", [1, 16, 4, 32, 32], [32, 16, 3, 3, 3]),
        conv("ConvTranspose/2d", [1, 64, 28, 28], [64, 32, 4, 4], strides=[2, 2]),
        conv("ConvTranspose/1d", [1, 128, 100], [128, 64, 16], strides=[8]),
        conv("ConvTranspose/overlap-add", [1, 514, 100], [514, 1, 512], strides=[128]),
        col2im("window-7", 1, 256, 7, 1),
        col2im("patches", 16, 64, 7, 3),
        Case("DeformConv", deform_conv),
    ],
    "Pooling": [
        pool("MaxPool/3x3", [1, 64, 112, 112], 3, 2),
        pool("MaxPool/13x13", [1, 256, 20, 20], 13, 1),
        pool("MaxPool/one-channel-15x15", [1, 1, 540, 960], 15, 1),
        pool("MaxPool/three-channels", [1, 3, 256, 512], 2, 2),
        pool("MaxPool/1d", [1, 64, 8000], 3, 3),
        pool("MaxPool/3d", [1, 16, 8, 64, 64], 2, 2),
        pool("MaxPool/indices", [1, 64, 56, 112], 2, 2, outputs=2),
        pool("AveragePool/3x3", [1, 192, 35, 35], 3, 1),
        pool("AveragePool/one-channel-11x11", [1, 1, 270, 480], 11, 1),
        pool("AveragePool/1d-trend", [1, 7, 3360], 25, 1),
        pool("LpPool", [1, 64, 56, 56], 2, 2),
        Case("GlobalAveragePool", lambda n: node("GlobalAveragePool", normal(4 * n, 2048, 7, 7))),
        Case("GlobalMaxPool", lambda n: node("GlobalMaxPool", normal(1, 64, 80 * n, 80))),
    ],
    "Resizing": [
        resize("nearest", [1, 128, 40, 40], 2, mode="nearest"),
        resize("linear", [1, 64, 40, 40], 2, mode="linear"),
        resize("linear-masks", [1, 2, 64, 64], 8, mode="linear"),
        resize("linear-down", [1, 3, 360, 640], 0.6, mode="linear"),
        resize("cubic", [1, 3, 128, 128], 2, mode="cubic"),
        resize("antialias", [1, 3, 360, 640], 0.375, mode="linear", antialias=1),
        resize("trilinear", [1, 8, 8, 32, 32], 2, mode="linear"),
    ],
    "Sampling": [
        grid_sample("linear", [8, 32, 40, 40], [300, 4]),
        grid_sample("picture", [1, 3, 256, 256], [256, 256], padding_mode="border"),
        grid_sample("nearest", [1, 16, 128, 128], [128, 128], mode="nearest"),
        grid_sample("cubic", [1, 3, 128, 128], [64, 128], mode="cubic"),
        grid_sample("3d", [1, 8, 16, 32, 32], [8, 32, 32]),
        Case(
            "AffineGrid",
            lambda n: node("AffineGrid", normal(2, 2, 3), constant([2, 3, 256 * n, 256])),
        ),
    ],
    "Regions of interest": [
        roi_align("adaptive"),
        roi_align("two-samples", sampling_ratio=2),
        roi_align("max", mode="max"),
        Case("MaxRoiPool", max_roi_pool),
    ],
    "Signal processing": [
        stft(400, 160),
        stft(512, 128),
        stft(2048, 512),
        stft(8192, 2048),
        dft_by_length("power-of-two", 8, 4096, 32768),
        dft_by_length("one-row", 1, 16384, 131072),
        dft_by_length("prime", 8, 1009, 10007),
        dft_by_length("composite", 8, 4410, 44100),
        Case("DFT/short", lambda n: node("DFT", normal(4000 * n, 20, 1), onesided=1)),
        Case("DFT/inverse", lambda n: node("DFT", normal(100 * n, 1024, 2), inverse=1)),
        Case("DFT/columns", lambda n: node("DFT", normal(32 * n, 64, 33, 2), None, constant(1))),
    ],
}
