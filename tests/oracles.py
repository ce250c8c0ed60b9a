"""Slow, independent answers. Nothing here calls the package."""

import mpmath
import torch


def ntk_at(cos, depth, a):
    """Section 7.5 of Lai et al., with its separate K_l and B_l."""
    a2 = mpmath.mpf(a) ** 2

    def kappas(u):
        u = max(-1, min(1, u))
        angle = mpmath.pi - mpmath.acos(u)
        return angle / mpmath.pi, (u * angle + mpmath.sqrt(1 - u * u)) / mpmath.pi

    k, layers = cos, []
    for level in range(depth):
        scale = (1 + a2) ** level
        kappa0, kappa1 = kappas(k / scale)
        layers.append((scale * kappa1 + k * kappa0, kappa0))
        k += a2 * scale * kappa1
    total, b = 0, 1
    for term, kappa0 in reversed(layers):
        total, b = total + b * term, b * (1 + a2 * kappa0)
    return total / (2 * depth * (1 + a2) ** (depth - 1))


@mpmath.workdps(50)
def ntk_of_pair(x, y, depth, a):
    x, y = x.tolist(), y.tolist()
    return float(
        ntk_at(mpmath.fdot(x, y) / mpmath.sqrt(mpmath.fdot(x, x) * mpmath.fdot(y, y)), depth, a)
    )


@mpmath.workdps(50)
def ntk_of_angle(theta, depth, a):
    return float(ntk_at(mpmath.cos(theta), depth, a))


@mpmath.workdps(50)
def expm(matrix):
    rows = mpmath.expm(mpmath.matrix(matrix.tolist())).tolist()
    return torch.tensor([[float(entry) for entry in row] for row in rows], dtype=torch.float64)


def jacobian(net, x):
    """One row of gradients for each output, by autograd."""
    parameters = list(net.parameters())
    gradients = (
        torch.autograd.grad(value, parameters, retain_graph=True) for value in net(x).flatten()
    )
    return torch.stack([torch.cat([part.flatten() for part in gradient]) for gradient in gradients])


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def kernel_by_autograd(model, x, y=None):
    """From one backward pass for each example and output, in float64 and eval mode."""
    modes = {part: part.training for part in model.modules()}
    weights = [weight for weight in model.eval().parameters() if weight.requires_grad]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]

    def jacobian(examples):
        def gradient(value):
            parts = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
            return torch.cat([part.to_dense().flatten() for part in parts]).double()

        rows = (model(row[None].clone()).flatten() for row in examples)
        return torch.stack([torch.stack([gradient(value) for value in row]) for row in rows])

    first = jacobian(x)
    kernel = torch.einsum("iap,jbp->ijab", first, first if y is None else jacobian(y))
    for part, training in modes.items():
        part.training = training
    for buffer, before in buffers:
        buffer.data.copy_(before)
    return kernel.squeeze(dim=(2, 3))
