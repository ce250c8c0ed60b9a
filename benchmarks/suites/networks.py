import copy

import torch

import rntk_verify as rv

from . import plain
from .feature import Feature, Work, distance, grid, sizes
from .inputs import normal
from .modules import module_problem


def _network_and_points(case):
    size = sizes(case)
    return rv.ResidualNetwork(3, size["m"], mirrored=False), rv.sample_sphere(size["n"], 3)


class TangentKernel(Feature):
    params = grid("n=8 m=64", "n=64 m=512 gated", "n=1024 m=1000")

    @staticmethod
    def prepare(case, place):
        net, x = map(place, _network_and_points(case))
        return Work(
            lambda: net.tangent_kernel(x),
            lambda gram: distance(gram[:2, :2], plain.kernel_by_jacobian(net, x[:2].double())),
        )


class GenericTangentKernel(Feature):
    params = grid("n=4 m=16", "n=32 m=256")

    @staticmethod
    def prepare(case, place):
        net, x = map(place, _network_and_points(case))
        return Work(
            lambda: rv.tangent_kernel(net, x),
            lambda gram: distance(gram, net.tangent_kernel(x.double())),
        )


class ModuleKernel(Feature):
    """The error is relative, on the first two examples."""

    params = grid(
        "n=500: MLP 3-64-1",
        "n=256 gated: MLP 784-1024-1024-1",
        "n=32: MLP 784-1024-1024-10",
        "n=64: ResNet-18",
        "n=64: transformer",
    )

    @staticmethod
    def prepare(case, place):
        size, name = case.split(": ")
        net, x = map(place, module_problem(name, sizes(size)["n"]))

        def error(gram):
            exact = plain.kernel_by_jacobian(copy.deepcopy(net).double(), x[:2].double())
            return distance(gram[:2, :2], exact) / exact.abs().max().item()

        return Work(lambda: rv.tangent_kernel(net, x), error)


class PolicyGradient(Feature):
    """A forward and a backward pass. The oracle is the same pass in float64 on the CPU."""

    params = grid("n=16 h=16", "n=2048 h=32 gated", "n=4096 h=64")

    @staticmethod
    def prepare(case, place):
        size = sizes(case)
        policy = rv.ODEtoODE(3, size["h"])
        reference, policy, x = (
            copy.deepcopy(policy).double(),
            place(policy),
            place(normal(size["n"], 3)),
        )

        def step():
            values = policy(x)
            torch.autograd.grad(values.square().mean(), list(policy.parameters()))
            return values

        return Work(step, lambda values: distance(values[:8], reference(x[:8].cpu().double())))


class ResidualTraining(Feature):
    """One step of Figure 1. The oracle is the trained network in float64 on the CPU."""

    params = grid("n=150 m=96", "n=200 m=256 gated", "n=500 m=1000")

    @staticmethod
    def prepare(case, place):
        from rntk_verify.experiments.label_noise import training_steps

        size = sizes(case)
        net, x = (
            place(rv.ResidualNetwork(3, size["m"], outputs=8)),
            place(rv.sample_sphere(size["n"], 3)),
        )
        steps = training_steps(net, x, rv.octant_labels(x), "cross-entropy", 0.01)
        return Work(
            lambda: next(steps)[0], lambda scores: distance(scores[:8], net(x[:8].cpu().double()))
        )


class ConvolutionalTraining(Feature):
    """One step of Figure 2. The oracle is the trained network in float64 on the CPU."""

    params = grid("batch=4 gated", "batch=16", "batch=128")

    @staticmethod
    def prepare(case, place):
        from rntk_verify.experiments.cifar import train_epoch

        net, images = (
            place(rv.ConvResidualNetwork()),
            place(normal(sizes(case)["batch"], 3, 32, 32)),
        )
        labels = torch.arange(len(images), device=images.device) % 10
        optimiser = torch.optim.Adam(net.parameters(), fused=True)

        def error(_):
            reference = copy.deepcopy(net.eval()).to("cpu", torch.float64)
            return distance(net(images[:2]), reference(images[:2].cpu().double()))

        return Work(lambda: train_epoch(net, optimiser, [(images, labels)]), error)
