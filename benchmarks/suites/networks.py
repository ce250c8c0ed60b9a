import copy

import torch

import rntk_verify as rv

from . import plain
from .feature import Feature, Work, distance, grid, sizes
from .inputs import normal


class TangentKernel(Feature):
    params = grid("n=8 m=64", "n=64 m=512", "n=1024 m=1000")

    @staticmethod
    def prepare(case, place):
        size = sizes(case)
        net, x = place(rv.ResidualNetwork(3, size["m"], mirrored=False)), place(rv.sample_sphere(size["n"], 3))
        return Work(
            lambda: net.tangent_kernel(x),
            lambda gram: distance(gram[:2, :2], plain.tangent_kernel(net, x[:2].double())),
        )


class Backward(Feature):
    """A forward and a backward pass. The oracle is the same pass in float64 on the CPU."""

    params = grid("residual n=16 m=64", "residual n=500 m=1000", "odetoode n=16 h=16", "odetoode n=4096 h=64")

    @staticmethod
    def prepare(case, place):
        size = sizes(case)
        net = rv.ResidualNetwork(3, size["m"], mirrored=False) if "residual" in size else rv.ODEtoODE(3, size["h"])
        reference, net, x = copy.deepcopy(net).double(), place(net), place(normal(size["n"], 3))

        def step(net, x):
            values = net(x)
            torch.autograd.grad(values.square().mean(), list(net.parameters()))
            return values

        return Work(lambda: step(net, x), lambda values: distance(values[:8], reference(x[:8].cpu().double())))
