"""The simulated device refuses what CUDA refuses, and counts what it should."""

import numpy as np
import pytest
import torch

from benchmarks.suites.simulated_cuda import Counts, counting, fused, simulated_cuda


@pytest.fixture
def x():
    with simulated_cuda():
        yield torch.ones(4, 4).cuda()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(4),
        lambda x: x @ torch.eye(4),
        lambda x: torch.cat([x, torch.ones(1, 4)]),
        lambda x: torch.ones(4)[x[0].long()],
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: x.clone().normal_(generator=torch.Generator()),
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        lambda x: torch.linalg.eigh(x.expand(40_000, 4, 4)),
    ],
)
def test_what_cuda_refuses_is_refused(mistake, x):
    with pytest.raises((RuntimeError, TypeError), match=r"cuda|cuSOLVER"):
        mistake(x)


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda x: x.T[1:].unsqueeze(0), Counts()),
        (lambda x: (x + torch.tensor(1.0)) * 2, Counts(launches=2, peak_bytes=128)),
        (lambda x: x.sum().item(), Counts(launches=1, waits=1, peak_bytes=4)),
        (lambda x: x.cpu().exp(), Counts(waits=1, bytes_to_host=64)),
        (lambda x: x.tolist(), Counts(waits=1, bytes_to_host=64)),
        (lambda x: x.new_tensor([1, 2]), Counts(waits=1, bytes_to_device=8, peak_bytes=8)),
        (lambda x: torch.ones(2).to(x, non_blocking=True), Counts(bytes_to_device=8, peak_bytes=8)),
        (lambda x: x[x > 0], Counts(launches=2, waits=1, peak_bytes=80)),
        (fused(lambda x: x.exp().sin()), Counts(launches=1)),
    ],
)
def test_counts(work, expected, x):
    with counting() as counts:
        work(x)
    assert counts == expected


def test_gradients_cross_between_the_devices(x):
    weight = torch.ones(4, requires_grad=True)
    (x @ weight.to(x.device)).sum().backward()
    assert weight.grad.is_cpu and weight.grad.tolist() == [4] * 4


def test_convolutions_are_rounded_to_tf32_by_default(x):
    value = x[None, None] + 2**-12
    assert torch.conv2d(value, x[None, None]).item() == 16 != (value.sum()).item()


def test_nothing_is_left_behind():
    available = torch.cuda.is_available()
    with simulated_cuda() as device:
        assert torch.cuda.is_available() and torch.ones(1, device="cuda").device == device
    assert torch.cuda.is_available() == available and "device" not in vars(torch.Tensor)
