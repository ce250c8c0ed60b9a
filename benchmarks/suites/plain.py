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
    return (-torch.expm1(-times[:, None] * values / len(y)) / values * (y @ vectors)) @ (
        cross @ vectors
    ).T


def member_loop(policy, environment, thetas: Tensor) -> Tensor:
    """Each member's return in turn, with its W path computed once."""
    space, returns = policy.space(), []
    for theta in thetas:
        part = space.split(space.clip(theta))
        weights = path(*(part[name].expand(2, -1, -1) for name in ("w0", "q", "n")), policy.steps)[
            0, 1:
        ].unbind()
        state, total = environment.start.to(theta), 0
        for _ in range(environment.horizon):
            x = part["encoder"] @ state
            for w in weights:
                x = torch.add(x, torch.addmv(part["bias"], w, x).abs(), alpha=1 / len(weights))
            state, reward = environment.step(state, part["decoder"] @ x)
            total = total + reward
        returns.append(total)
    return torch.stack(returns)


def _functional(net: nn.Module):
    parameters = {name: parameter.detach() for name, parameter in net.named_parameters()}
    return parameters, lambda values, x: torch.func.functional_call(net, values, x)


def kernel_by_jacobian(net: nn.Module, x: Tensor) -> Tensor:
    """For k outputs, as (n, n, k, k), by contracting torch.func's per-sample Jacobians."""
    parameters, function = _functional(net)
    jacobian = torch.func.jacrev(lambda values, point: function(values, point[None]).flatten())
    blocks = torch.func.vmap(jacobian, in_dims=(None, 0))(parameters, x).values()
    rows = (block.flatten(2).flatten(0, 1) for block in blocks)
    return by_example(sum(part @ part.T for part in rows), len(x))


def kernel_by_products(net: nn.Module, x: Tensor) -> Tensor:
    """The same by NTK-vector products, one for each column."""
    parameters, function = _functional(net)
    outputs, pull_back = torch.func.vjp(lambda values: function(values, x), parameters)

    def column(unit: Tensor) -> Tensor:
        return torch.func.jvp(lambda values: function(values, x), (parameters,), pull_back(unit))[1]

    units = torch.eye(outputs.numel()).to(x).view(-1, *outputs.shape)
    return by_example(torch.func.vmap(column, chunk_size=16)(units).flatten(1), len(x))


def by_example(matrix: Tensor, count: int) -> Tensor:
    kernel = matrix.view(count, -1, count, len(matrix) // count).transpose(1, 2)
    return kernel.squeeze(dim=(2, 3))
