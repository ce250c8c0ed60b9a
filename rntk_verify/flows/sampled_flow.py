"""Gradient flow of a network of any width, with no m×m matrix."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from rntk_verify.flows.network_flow import FlowState, NetworkFlow
from rntk_verify.inputs import Array, as_tensor, require_positive
from rntk_verify.kernels.limit import LimitKernel
from rntk_verify.layers.structure import is_convolutional
from rntk_verify.memory import available_bytes, require_memory
from rntk_verify.networks.sampled import SampledNetwork, draw_starts
from rntk_verify.networks.sampler import Residual, plan_for
from rntk_verify.numerics.gaussian import Budget
from rntk_verify.precision import working_dtype

WHOLE_UP_TO = 16  # units for each label: training soon meets every direction of such a matrix


class NotLazy(ArithmeticError):
    """The tangent kernel has changed too much for the flow to stay short, or near its limit."""


class SampledFlow(NetworkFlow[SampledNetwork]):
    drift = math.inf

    def _own_copy(self, net: SampledNetwork, device: torch.device) -> SampledNetwork:
        return net  # Its weights are never written to, and what it has drawn must be shared.

    def glance(self, x_new: Array, t: float) -> Tensor:
        """As `predict`, but it takes no lasting memory, and so later calls need not agree with it.

        Each value has the right law given the training. Blocks of 64 rows are drawn apart.
        """
        points, state, parts = self.start.rows(x_new, "x_new"), self.state(t), []
        for part in points.split(64):
            with self.start.forgetting():
                parts.append(self.outputs(state, part))
        return torch.cat(parts)

    def steps(self, until: float = math.inf) -> Iterator[FlowState[SampledNetwork]]:
        first = last = None
        try:
            for last in super().steps(until):
                first = last.linear.kernel if first is None else first
                self._require_lazy(first, last)
                yield last
        except MemoryError as error:
            raise MemoryError(
                f"the flow stopped at t = {last.time if last else 0:g}, at rank {self.start.rank}: "
                f"{error}; more memory, fewer points, a larger tolerance or an earlier t would do"
            ) from error

    def _require_lazy(self, first: Tensor, state: FlowState[SampledNetwork]) -> None:
        if self.drift == math.inf or state.time in (0, math.inf):
            return
        factor = kernel_drift(first, state.linear.kernel, len(self.x) / state.time, self.dtype)
        if factor > self.drift:
            raise NotLazy(
                f"at t = {state.time:g} the network has left the lazy regime: its tangent kernel "
                f"has changed by a factor of {factor:.2g} in a direction that is being fitted; a "
                "larger width, smaller labels or an earlier t would stay in it, and drift=math.inf "
                "goes on regardless"
            )


def kernel_drift(first: Tensor, now: Tensor, slowest: float, dtype: torch.dtype) -> float:
    """The largest factor between vᵀ(K_0 + s)v and vᵀ(K_t + s)v, for s = `slowest` = n/t.

    Directions with smaller eigenvalues have had no time to matter. At t = ∞, a factor of at most 2
    implies the proofs' premise λ_min(K_t) ≥ λ_min(K_0)/2.
    """
    floor = max(slowest, 8 * torch.finfo(dtype).eps * first.trace().item())
    shift = floor * torch.eye(len(first), dtype=first.dtype, device=first.device)
    root = torch.linalg.cholesky(first + shift)
    half = torch.linalg.solve_triangular(root, now + shift, upper=False)
    ratios = torch.linalg.eigvalsh(torch.linalg.solve_triangular(root, half.T, upper=False))
    least, most = ratios[[0, -1]].tolist()
    return max(most, 1 / least) if least > 0 else math.inf


def sample_network_flow(
    kernel: Residual | LimitKernel,
    x: Array,
    y: Array,
    width: int = 2**18,
    seed: int = 0,
    tolerance: float = 0.01,
    *,
    centred: bool = False,
    memory: float | None = None,
    drift: float = 2.0,
) -> SampledFlow:
    """The `NetworkFlow` of one new network of this width, whose limit `kernel` is.

    For a `ResidualNTK` that is the mirrored `ResidualNetwork`, and for an architecture's `ntk` its
    `build`, with the outputs of `y`. For Gaussian hidden weights the law is exactly the dense
    network's. Time and memory are linear in the width, and grow with each point that the flow
    meets, in training or in `predict`. So a seed's numbers depend on the order of the calls.

    It raises `MemoryError` before what it has drawn passes `memory` bytes, and `NotLazy` once the
    tangent kernel has changed by the factor `drift`. Earlier times stay available.

    >>> from rntk_verify import ResidualNTK
    >>> x, y = torch.eye(3), torch.tensor([0.5, -0.5, 1.0])
    >>> flow = sample_network_flow(ResidualNTK(depth=2), x, y, width=2**14)
    >>> torch.allclose(flow.predict(x, math.inf), y, atol=1e-4)
    True
    """
    labels = as_tensor(y, "y")
    outputs = labels.shape[1] if labels.ndim == 2 and labels.shape[1] else None
    planned, points = plan_for(kernel, x, width, outputs or 1)
    if is_convolutional(planned.layers):
        raise ValueError(
            "a convolutional network must be built whole: give its build to NetworkFlow"
        )
    if drift != math.inf and require_positive(drift, "drift") <= 1:
        raise ValueError(f"drift is a factor above 1, got {drift}")
    like, mirrored = points.new_empty(0, dtype=working_dtype(points)), isinstance(kernel, Residual)
    # A pass's own vectors come and go, beside those that are kept.
    passing = 8 * (1 + mirrored) * labels.numel() * width * like.element_size()
    require_memory(2 * passing, points.device, f"a flow on {len(points)} points at width {width}")
    limit = available_bytes(points.device) - passing if memory is None else memory
    lazy = width > WHOLE_UP_TO * labels.numel()
    starts = draw_starts(
        planned, seed, "flow", like, Budget(require_positive(limit, "memory")), lazy
    )
    net = SampledNetwork(planned, list(starts), tuple(points.shape[1:]), like, outputs, mirrored)
    flow = SampledFlow(net, points, labels, tolerance=tolerance, centred=centred)
    flow.drift = drift
    return flow
