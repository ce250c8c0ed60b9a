"""The convolutional residual network of section 5 of Lai et al."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rntk_verify.inputs import Array, as_tensor, require_integer
from rntk_verify.memory import require_memory
from rntk_verify.numerics.convolution import exact_conv2d
from rntk_verify.precision import working_dtype
from rntk_verify.seeds import standard_normal, torch_stream


class _Convolution(nn.Module):
    """3×3, with He's initialisation, followed by batch normalisation."""

    def __init__(self, inputs: int, outputs: int, stride: int, generator: torch.Generator) -> None:
        super().__init__()
        weight = standard_normal(generator, outputs, inputs, 3, 3) * math.sqrt(2 / (9 * inputs))
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
        self.stride, self.norm = stride, nn.BatchNorm2d(outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(exact_conv2d(images, self.weight, self.stride, padding=1))


class _Block(nn.Module):
    """Two convolutions.

    Where they halve the image, the shortcut subsamples, and pads the new channels with 0.
    """

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.first = _Convolution(inputs, outputs, outputs // inputs, generator)
        self.second = _Convolution(outputs, outputs, 1, generator)

    def forward(self, images: Tensor) -> Tensor:
        branch, stride = self.second(self.first(images).relu_()), self.first.stride
        if stride > 1:
            images = functional.pad(
                images[..., ::stride, ::stride], (0, 0, 0, 0, 0, branch.shape[1] - images.shape[1])
            )
        return (branch + images).relu_()


class ConvResidualNetwork(nn.Module):
    """Eight weighted layers: a convolution, residual blocks of 1, 2 and 4 times `filters`, pooling,
    and a linear map.

    >>> tuple(ConvResidualNetwork()(torch.zeros(2, 3, 32, 32)).shape)
    (2, 10)
    """

    def __init__(self, classes: int = 10, filters: int = 32, *, seed: int = 0) -> None:
        super().__init__()
        classes = require_integer(classes, "classes", most=10**5)
        filters = require_integer(filters, "filters", most=1024)
        generator = torch_stream(seed, "convolutional network")
        self.stem = _Convolution(3, filters, 1, generator)
        self.blocks = nn.Sequential(
            *(_Block(a * filters, b * filters, generator) for a, b in ((1, 1), (1, 2), (2, 4)))
        )
        self.weight = nn.Parameter(
            standard_normal(generator, classes, 4 * filters) / math.sqrt(4 * filters)
        )
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, images: Array) -> Tensor:
        """Logits (n, classes) for images (n, 3, height, width), computed in the weights' dtype."""
        given = as_tensor(images, "images")
        if given.ndim != 4 or given.shape[1] != 3:
            raise ValueError(
                f"images must have shape (n, 3, height, width), got {tuple(given.shape)}"
            )
        if given.device != self.weight.device:
            return self._elsewhere(given)
        size = 8 * given.numel() * len(self.stem.weight) * self.weight.element_size()
        require_memory(size, given.device, f"a pass over {len(given)} images")
        features = self.blocks(
            self.stem(given.to(self.weight.dtype, memory_format=torch.channels_last)).relu_()
        )
        pooled = features.mean(dim=(2, 3))
        pooled = pooled.to(working_dtype(pooled))
        logits = functional.linear(pooled, self.weight.to(pooled), self.bias.to(pooled))
        return logits.to(given.dtype)

    def _elsewhere(self, images: Tensor) -> Tensor:
        """With copies of the weights on the images' device. Gradients and statistics come back."""
        named = [*self.named_parameters(), *self.named_buffers()]
        copies = {name: tensor.to(images.device) for name, tensor in named}
        logits = torch.func.functional_call(self, copies, images)
        for name, statistic in self.named_buffers() if self.training else ():
            statistic.copy_(copies[name])
        return logits
