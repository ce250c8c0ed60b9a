"""Convolutions in full float32, forward and backward. By default cuDNN rounds them to TF32."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, grad

from rntk_verify.precision import full_precision


def exact_conv2d(images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    backends: Any = torch.backends
    setting = (backends.cudnn if images.is_cuda else backends.mkldnn).conv.fp32_precision
    if images.dtype == torch.float32 and setting not in ("none", "ieee"):
        return _Exact.apply(images, weight, stride, padding)
    return functional.conv2d(images, weight, stride=stride, padding=padding)


class _Exact(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        with full_precision(images.device):
            return functional.conv2d(images, weight, stride=stride, padding=padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.geometry = inputs[2:]

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), by_images, by_weight = ctx.saved_tensors, None, None
        with full_precision(images.device):
            if ctx.needs_input_grad[0]:
                by_images = grad.conv2d_input(images.shape, weight, pull, *ctx.geometry)
            if ctx.needs_input_grad[1]:
                by_weight = grad.conv2d_weight(images, weight.shape, pull, *ctx.geometry)
        return by_images, by_weight, None, None
