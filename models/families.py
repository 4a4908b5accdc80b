"""Networks beyond the zoo, each a small member of a family that exports differently."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import transformers
from torch import nn
from torchvision import models as vision
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from calibration import Shape, sample_images
from exporting import WEIGHT_SEED


@dataclass(frozen=True)
class Subject:
    """A network that is ready to export, and the shape of its input without the batch."""

    build: Callable[[], nn.Module]
    input_shape: Shape


def _with_random_weights(build: Callable[[], nn.Module], shape: Shape) -> nn.Module:
    """Keeps PyTorch's initial weights, but for those that would hide a layer's work.

    These are the parameters that start out constant, such as a layer scale of 1e-6, and
    BatchNorm's statistics, which are measured on sample images.
    """
    torch.manual_seed(WEIGHT_SEED)
    network = build().eval().requires_grad_(False)
    for parameter in network.parameters():
        if parameter.min() == parameter.max():
            parameter.uniform_(0.2, 0.6) if parameter.dim() == 1 else parameter.normal_(0, 0.1)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        network(sample_images(8, shape, WEIGHT_SEED))
    return network.eval()


def _untrained(build: Callable[[], nn.Module], size: int = 96) -> Subject:
    shape = (3, size, size)
    return Subject(partial(_with_random_weights, build, shape), shape)


def _from_timm(name: str, size: int = 96, **options: int) -> Subject:
    return _untrained(partial(timm.create_model, name, **options), size)


def _swin() -> nn.Module:
    return vision.SwinTransformer([4, 4], 32, [2, 2, 2], [1, 2, 4], [7, 7])


def _convnext() -> nn.Module:
    stage = vision.convnext.CNBlockConfig
    return vision.ConvNeXt([stage(24, 48, 1), stage(48, 96, 2), stage(96, None, 1)])


FAMILIES = {
    "shufflenet_v2": _untrained(vision.shufflenet_v2_x0_5),
    "regnet_y": _untrained(vision.regnet_y_400mf),
    "densenet": _untrained(partial(vision.DenseNet, 16, (2, 3, 4, 2), 32)),
    "googlenet": _untrained(partial(vision.googlenet, aux_logits=False, init_weights=True)),
    "convnext": _untrained(_convnext),
    "swin": _untrained(_swin),
    "lraspp": _untrained(
        partial(vision.segmentation.lraspp_mobilenet_v3_large, weights_backbone=None), 100
    ),
    "resnet18_fpn": _untrained(
        partial(resnet_fpn_backbone, backbone_name="resnet18", weights=None), 100
    ),
    "mobilevit": _from_timm("mobilevit_xxs"),
    "edgenext": _from_timm("edgenext_xx_small"),
    "levit": _from_timm("levit_128s", img_size=96),
    "ghostnet": _from_timm("ghostnet_050"),
    "tf_mixnet": _from_timm("tf_mixnet_s", 97),
    "nfnet": _from_timm("test_nfnet"),
}


def _vit() -> nn.Module:
    name = "google/vit-base-patch16-224"
    return transformers.ViTForImageClassification.from_pretrained(name).eval()


def _whisper_encoder() -> nn.Module:
    return transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()


PRETRAINED = {
    "vit_base": Subject(_vit, (3, 224, 224)),
    "whisper_tiny_encoder": Subject(_whisper_encoder, (80, 3000)),
}
