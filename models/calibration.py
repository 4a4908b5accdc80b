"""Gives a network seeded random weights that behave like trained ones.

With PyTorch's initial weights the signal dies within a few layers: the output is then little more
than the last bias, and a compiler that got every convolution wrong would still match it. Here each
layer is fitted, in execution order, to the activations that sample images produce.
"""

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]

CALIBRATION_IMAGES = 16
# Positive on average, so that most units pass their ReLU. With half of them cut off, a deep
# normalised network is chaotic and magnifies rounding errors far more than a trained one.
BIAS_MEAN = 0.5
BIAS_DEVIATION = 0.3
# The share of a layer's mean variance added to each channel's, so that a channel which is nearly
# constant on the samples is not amplified without bound on another input.
VARIANCE_FLOOR = 0.1


def sample_images(count: int, shape: Shape, seed: int) -> Tensor:
    """Returns images of the given (channels, height, width) with detail at every scale.

    White noise would not do: all such images look alike after global pooling.
    """
    generator = torch.Generator().manual_seed(seed)
    channels, *size = shape
    images = 0.3 * torch.randn(count, *shape, generator=generator)
    for cells in (1, 3, 7, 17):
        pattern = torch.randn(count, channels, cells, cells, generator=generator)
        images += 0.5 * nn.functional.interpolate(pattern, size=size, mode="bilinear")
    return images


def calibrate(network: nn.Module, shape: Shape, norm_scale: float, seed: int) -> None:
    """Calibrates a network that takes images of this shape."""
    calibrate_on(network, sample_images(CALIBRATION_IMAGES, shape, seed), norm_scale, seed)


def calibrate_on(network: nn.Module, samples: Tensor, norm_scale: float, seed: int) -> None:
    """Replaces every parameter and BatchNorm statistic, and leaves the network in eval mode."""
    network.eval().requires_grad_(False)
    _randomise(network, norm_scale, torch.Generator().manual_seed(seed))
    for linear in _uncalled_linear_layers(network, samples[:1]):
        linear.weight.mul_(linear.in_features**-0.5)
    hooks = []
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            hooks.append(layer.register_forward_pre_hook(_fit_statistics))
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            hooks.append(layer.register_forward_pre_hook(_fit_weights))
    network(samples)
    for hook in hooks:
        hook.remove()


def require_live_output(network: nn.Module, shape: Shape, seed: int) -> None:
    """Raises unless the output has a usable range and changes with the input."""
    first, second = network(sample_images(2, shape, seed))
    output_range = float(first.max() - first.min())
    if not 0.5 <= output_range <= 100:
        raise ValueError(f"the output's range is {output_range:.3g}, outside 0.5 to 100")
    change = float((first - second).abs().max()) / output_range
    if not change >= 0.1:
        raise ValueError(f"another input changes the output by only {change:.3g} of its range")


def _randomise(network: nn.Module, norm_scale: float, generator: torch.Generator) -> None:
    for layer in network.modules():
        for name, parameter in layer.named_parameters(recurse=False):
            if name == "bias":
                parameter.normal_(BIAS_MEAN, BIAS_DEVIATION, generator=generator)
            elif isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
                parameter.uniform_(0.5 * norm_scale, 1.5 * norm_scale, generator=generator)
            else:
                parameter.normal_(generator=generator)


def _uncalled_linear_layers(network: nn.Module, sample: Tensor) -> set[nn.Linear]:
    """No hook can fit these. Their owners only read their weights, as Swin's attention does."""
    layers = {layer for layer in network.modules() if isinstance(layer, nn.Linear)}
    hooks = [layer.register_forward_pre_hook(lambda x, _: layers.discard(x)) for layer in layers]
    network(sample)
    for hook in hooks:
        hook.remove()
    return layers


def _fit_statistics(layer: nn.BatchNorm2d, inputs: tuple[Tensor, ...]) -> None:
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    layer.running_mean = mean
    layer.running_var = variance + VARIANCE_FLOOR * variance.mean()


def _fit_weights(layer: nn.Conv2d | nn.Linear, inputs: tuple[Tensor, ...]) -> None:
    """Scales the layer to unit variance, and centres each channel on its random bias."""
    output = layer.forward(inputs[0])
    channel_axis = 1 if isinstance(layer, nn.Conv2d) else -1
    variance, mean = torch.var_mean(output.movedim(channel_axis, 0).flatten(1), dim=1)
    scale = variance.mean().rsqrt()
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.sub_((mean - layer.bias) * scale)
