"""Each feature as one would first write it. These are the suites' oracles, and peers for speed."""

import copy

import torch
from torch import Tensor, nn


def path(w: Tensor, q: Tensor, n: Tensor, steps: int = 25) -> Tensor:
    weights = [w]
    for _ in range(steps):
        product = w.mT @ q @ w @ n
        weights.append(w := w @ torch.linalg.matrix_exp((product - product.mT) / steps))
    return torch.stack(weights, dim=-3)


def tangent_kernel(net: nn.Module, x: Tensor) -> Tensor:
    """By contracting per-sample gradients from torch.func."""
    parameters = {name: parameter.detach() for name, parameter in net.named_parameters()}
    gradient = torch.func.grad(lambda parameters, point: torch.func.functional_call(net, parameters, point[None])[0])
    blocks = torch.func.vmap(gradient, in_dims=(None, 0))(parameters, x)
    return sum(block.flatten(1) @ block.flatten(1).T for block in blocks.values())


def ntk(u, depth: int, branch_scale: float, xp=torch):
    """The recursion on a matrix of inner products, in torch or in jax.numpy."""
    w, c, total = branch_scale**2 / (1 + branch_scale**2), xp.clip(u, -1, 1), 0
    for _ in range(depth):
        kappa0 = 1 - xp.arccos(c) / xp.pi
        kappa1 = c * kappa0 + xp.sqrt(1 - c * c) / xp.pi
        total = total * (1 - w + w * kappa0) + kappa1 + c * kappa0
        c = xp.clip((1 - w) * c + w * kappa1, -1, 1)
    return total / (2 * depth)


def descent(net: nn.Module, x: Tensor, y: Tensor, t: float, steps: int) -> nn.Module:
    net = copy.deepcopy(net)
    optimiser = torch.optim.SGD(net.parameters(), lr=t / steps)
    for _ in range(steps):
        optimiser.zero_grad()
        ((net(x) - y).square().mean() / 2).backward()
        optimiser.step()
    return net.requires_grad_(False)


def kernel_flow(gram: Tensor, cross: Tensor, y: Tensor, times: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(gram)
    return (-torch.expm1(-times[:, None] * values / len(y)) / values * (y @ vectors)) @ (cross @ vectors).T
