"""The user's own kernel and model as a subject: `--kernel` and `--model`."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rntk_verify.kernels.custom import DotProductKernel
from rntk_verify.networks.generic import Centred, tangent_kernel
from rntk_verify.verify.options import Options, UsageError
from rntk_verify.verify.subject import Subject


def with_own_objects(subject: Subject, options: Options) -> Subject:
    """Each object is tried once here, so that a mistake in it is one message and not an error in every claim."""
    if options.kernel:
        kernel = DotProductKernel(_load(options.kernel, "--kernel"))
        _try(
            lambda: kernel.gram_error,
            f"--kernel {options.kernel} fails on a tensor of inner products",
        )
        subject = subject.but(own_kernel=True, kernel=lambda depth, branch_scale: kernel)
    if options.model:
        subject = _with_model(subject, _load(options.model, "--model"))
        dim = int(options.settings["dim"]) if options.settings.get("dim", "").isdigit() else 3
        failure = f"--model {options.model} fails at (dim, width) = ({dim}, 64)"
        _try(lambda: subject.draw_tangent_kernel(0, 0, torch.eye(2, dim), 64, 0), failure)
    return subject


def _with_model(subject: Subject, build: Callable[[int, int, int], nn.Module]) -> Subject:
    def model(dim: int, width: int, seed: int) -> nn.Module:
        seed %= 2**32
        with torch.random.fork_rng(devices=[]):  # for models that draw from the global generator
            torch.default_generator.manual_seed(seed)
            built = build(dim, width, seed)
        if not isinstance(built, nn.Module):
            raise TypeError(f"it must return a torch.nn.Module, got {type(built).__name__}")
        return built.to(subject.device).eval()

    def network(dim: int, width: int, *architecture: float, seed: int, **placement: Any) -> Centred:
        return Centred(model(dim, width, seed).to(**placement))

    def draw(depth: int, branch_scale: float, x: Tensor, width: int, seed: int) -> Tensor:
        return tangent_kernel(model(x.shape[1], width, seed), x)

    return subject.but(own_model=True, network=network, draw_tangent_kernel=draw)


def _load(reference: str, option: str) -> Callable[..., Any]:
    module, _, name = reference.rpartition(":")
    if not module or not name:
        raise UsageError(f"{option} takes MODULE:NAME, got {reference!r}")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.resolve()))
    module = Path(module).stem if module.endswith(".py") else module
    return _try(
        lambda: getattr(importlib.import_module(module), name), f"{option} cannot load {reference}"
    )


def _try(action: Callable[[], Any], failure: str) -> Any:
    try:
        return action()
    except (Exception, SystemExit) as error:
        raise UsageError(f"{failure}: {type(error).__name__}: {error}") from error
