"""Narrow networks made of the zoo's building blocks, small enough for the test suite.

Most widths and image sizes are not multiples of a vector's length, so that kernels meet their
tails.
"""

import torch
from torch import Tensor, nn
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.models.squeezenet import Fire

CLASSES = 10


class Branches(nn.Module):
    """Runs several branches on one input and concatenates their channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([branch(images) for branch in self.branches], dim=1)


def fire() -> nn.Module:
    """SqueezeNet's blocks. On a 49x57 image, ceil mode adds a row and a column to each pool."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, ceil_mode=True),
        Fire(16, 6, 16, 16),
        nn.MaxPool2d(3, stride=2, ceil_mode=True),
        Fire(32, 9, 12, 21),
        nn.Dropout(),
        nn.Conv2d(33, CLASSES, 1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def basic_residual() -> nn.Module:
    """ResNet-18's blocks, with an identity and a strided shortcut."""
    return nn.Sequential(
        _resnet_stem(16),
        BasicBlock(16, 16),
        BasicBlock(16, 28, stride=2, downsample=_conv_norm(16, 28, (1, 1), stride=2)),
        _classifier(28),
    )


def bottleneck_residual() -> nn.Module:
    """ResNet-50's blocks, with a projecting, an identity and a strided shortcut."""
    return nn.Sequential(
        _resnet_stem(12),
        Bottleneck(12, 8, downsample=_conv_norm(12, 32, (1, 1))),
        Bottleneck(32, 8),
        Bottleneck(32, 13, stride=2, downsample=_conv_norm(32, 52, (1, 1), stride=2)),
        _classifier(52),
    )


def inception() -> nn.Module:
    """Inception-v3's blocks: factorised 7x7, grid reduction, and nested concatenation."""
    return nn.Sequential(
        _conv_relu(3, 12, (3, 3), stride=2, pad=False),
        nn.MaxPool2d(3, stride=2),
        Branches(
            _conv_relu(12, 8, (1, 1)),
            _conv_relu(12, 6, (5, 5)),
            nn.Sequential(_conv_relu(12, 10, (1, 7)), _conv_relu(10, 16, (7, 1))),
            nn.Sequential(nn.AvgPool2d(3, stride=1, padding=1), _conv_relu(12, 5, (1, 1))),
        ),
        Branches(_conv_relu(35, 16, (3, 3), stride=2, pad=False), nn.MaxPool2d(3, stride=2)),
        Branches(
            _conv_relu(51, 16, (1, 1)),
            Branches(_conv_relu(51, 8, (1, 3)), _conv_relu(51, 8, (3, 1))),
        ),
        _classifier(32),
    )


def inverted_residual() -> nn.Module:
    """MobileNetV2's blocks: depthwise convolutions of stride 1 and 2, and ReLU6."""
    return nn.Sequential(
        _conv_norm(3, 16, (3, 3), stride=2),
        nn.ReLU6(),
        InvertedResidual(16, 8, stride=1, expand_ratio=1),
        InvertedResidual(8, 12, stride=2, expand_ratio=6),
        InvertedResidual(12, 12, stride=1, expand_ratio=3),
        _conv_norm(12, 40, (1, 1)),
        nn.ReLU6(),
        _classifier(40),
    )


def _conv_norm(
    inputs: int, outputs: int, kernel: tuple[int, int], *, stride: int = 1, pad: bool = True
) -> nn.Module:
    padding = (kernel[0] // 2, kernel[1] // 2) if pad else (0, 0)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs)
    )


def _conv_relu(
    inputs: int, outputs: int, kernel: tuple[int, int], *, stride: int = 1, pad: bool = True
) -> nn.Module:
    return nn.Sequential(_conv_norm(inputs, outputs, kernel, stride=stride, pad=pad), nn.ReLU())


def _resnet_stem(width: int) -> nn.Module:
    return nn.Sequential(
        _conv_relu(3, width, (7, 7), stride=2), nn.MaxPool2d(3, stride=2, padding=1)
    )


def _classifier(width: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))
