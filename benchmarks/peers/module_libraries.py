"""The tangent kernel of a module in other libraries, each as (n, n) or (n, n, k, k)."""

import copy

import torch
from torch import Tensor, nn

from benchmarks.suites.plain import by_example


def backpack(net: nn.Module, x: Tensor) -> Tensor:
    from backpack import backpack, extend, extensions

    net = copy.deepcopy(net)
    for part in net.modules():
        part.inplace = False
    net, rows = extend(net), []
    for output in range(net(x[:1]).shape[1]):
        with backpack(extensions.BatchGrad()):
            net(x)[:, output].sum().backward()
        rows.append([weight.grad_batch.flatten(1) for weight in net.parameters()])
    blocks = (torch.stack(parts, dim=1).flatten(0, 1) for parts in zip(*rows, strict=True))
    return by_example(sum(block @ block.T for block in blocks), len(x))


def nngeometry(net: nn.Module, x: Tensor) -> Tensor:
    from nngeometry.gram import GramMatrix

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), batch_size=len(x))
    kernel = GramMatrix(net, loader).to_torch()
    return kernel.permute(1, 3, 0, 2).squeeze(dim=(2, 3))


def curvlinops(net: nn.Module, x: Tensor) -> Tensor:
    from curvlinops import JacobianLinearOperator

    jacobian = JacobianLinearOperator(
        net, list(net.parameters()), [(x, x)], check_deterministic=False
    )
    units = torch.eye(jacobian.shape[0]).to(x).split(16, dim=1)
    columns = [jacobian @ (jacobian.adjoint() @ part) for part in units]
    return by_example(torch.cat(columns, dim=1), len(x))


LIBRARIES = {"backpack": backpack, "nngeometry": nngeometry, "curvlinops": curvlinops}
