"""The rows of the speed table."""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rntk_verify as rv
from benchmarks.peers.module_libraries import LIBRARIES
from benchmarks.peers.timing import Timed, timed
from benchmarks.suites import plain
from benchmarks.suites.feature import distance
from benchmarks.suites.inputs import network_training, path_problem, regression
from benchmarks.suites.modules import module_problem


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    seconds: float
    peer_seconds: float
    target: float | None  # the least ratio of the peer's time to ours
    difference: float
    tolerance: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def compare(
    work: str, peer: str, ours: Timed, theirs: Timed, target: float | None, tolerance: float
) -> Row:
    return Row(
        work,
        peer,
        ours.seconds,
        theirs.seconds,
        target,
        distance(ours.value, theirs.value),
        tolerance,
    )


@dataclass(frozen=True)
class Bench:
    device: str
    peer_python: Path | None

    def timed(self, run: Callable[[], Any], **options: Any) -> Timed:
        def finished() -> Any:
            value = run()
            if self.device == "cuda":
                torch.cuda.synchronize()
            return value

        return timed(finished, **options)

    def neural_tangents(self, job: str, **inputs: Any) -> Timed:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in.npz"), Path(folder, "out.npz")
            np.savez(source, **{name: np.asarray(value) for name, value in inputs.items()})
            command = [
                self.peer_python,
                "-E",
                "-m",
                "benchmarks.peers.neural_tangents_side",
                job,
                source,
                target,
            ]
            run = subprocess.run(
                command, cwd=Path(__file__).parents[2], capture_output=True, text=True
            )
            if run.returncode:
                raise RuntimeError(f"neural-tangents failed:\n{run.stderr[-2000:]}")
            with np.load(target) as result:
                return Timed(float(result["seconds"]), torch.from_numpy(result["value"]))


def gram(bench: Bench) -> Iterator[Row]:
    for n, dim, depth, target in (
        (4096, 3, 5, 40),
        (3000, 4, 5, 40),
        (3500, 8, 5, 40),
        (4096, 3, 32, 300),
        (3000, 6, 30, 300),
        (4096, 784, 5, None),
        (64, 3, 5, 2),
    ):
        x, y = (rv.sample_sphere(n, dim, seed=seed).to(bench.device) for seed in (0, 1))
        kernel, work = rv.ResidualNTK(depth), f"Gram {n}×{n}, d = {dim}, L = {depth}, float64"
        ours = bench.timed(lambda: kernel(x, y))
        if dim == 784:
            product = bench.timed(lambda: x @ y.T)
            product = product._replace(value=plain.ntk(product.value, depth, 0.5))
            yield compare(work, "the bare matrix product", ours, product, 1 / 1.15, 1e-11)
        if bench.peer_python:
            theirs = bench.neural_tangents("gram", x=x, y=y, depth=depth, branch_scale=0.5)
            yield compare(work, "neural-tangents", ours, theirs, target, 1e-8)


def limit_kernel(bench: Bench) -> Iterator[Row]:
    """The peer's 25-node quadrature takes minutes, so it gets an eighth of the rows, as we do.

    It is itself off by 6e-2, so tanh's values are compared with its rule of 401 nodes, on a corner.
    """
    x, y = torch.randn(2, 2048, 16, generator=torch.Generator().manual_seed(0)).double()
    cases = ("relu", 15, 1e-10), ("erf", 10, 1e-10), ("gelu", 10, 1e-10), ("tanh", 100, 1e-8)
    for index, (name, target, tolerance) in enumerate(cases if bench.peer_python else ()):
        rows = x[:256] if name == "tanh" else x
        ours = bench.timed(lambda: rv.mlp(5, name, 1.4, 0.1).ntk(rows, y))
        theirs = bench.neural_tangents("mlp_gram", x=rows, y=y, activation=index)
        ours = ours._replace(value=ours.value[: len(theirs.value), : theirs.value.shape[1]])
        work = f"NTK of five {name} layers with biases, {len(rows)}×2048, d = 16, float64"
        yield compare(work, "neural-tangents", ours, theirs, target, tolerance)


def convolutional_kernel(bench: Bench) -> Iterator[Row]:
    """Times are for one entry: the peer gains nothing from more than a few pairs at once.

    Its float32 mean of a million covariances is off by 2e-3, where ours is within 1e-6 of float64.
    """
    x, y = torch.randn(2, 16, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    layer = rv.Conv(1.4, 0.1), rv.Activation("relu")
    kernel = rv.Architecture([*layer * 8, rv.GlobalPool(), rv.Dense(1.4, 0.1)]).ntk
    if bench.peer_python:
        ours = bench.timed(lambda: kernel(x, y))
        theirs = bench.neural_tangents("convolutional_gram", x=x[:2], y=y[:2], depth=8)
        ours = Timed(ours.seconds / 256, ours.value[:2, :2])
        theirs = theirs._replace(seconds=theirs.seconds / 4)
        work = "an entry of the NTK of eight 3×3 convolutions, global pooling, 32×32, float32"
        yield compare(work, "neural-tangents", ours, theirs, 100, 5e-3)


def drawn_convolutions(bench: Bench) -> Iterator[Row]:
    """Twelve random small networks, for their values."""
    rng, paddings = random.Random(0), {"SAME": "same", "VALID": "valid", "CIRCULAR": "same"}

    def network() -> list[Any]:
        keeping = ["conv", 3, 1, rng.choice(["SAME", "CIRCULAR"])]
        phi = [rng.choice(["relu", "erf"])]
        blocks = [[phi, keeping], [["residual", phi, keeping]], [phi, ["pool"], keeping]]
        blocks += [[phi, ["conv", 2, stride, "VALID"]] for stride in (1, 2)]
        middle = [layer for block in rng.sample(blocks, 3) for layer in block]
        return [keeping, *middle, phi, [rng.choice(["global", "flatten"])], ["dense"]]

    def layer(kind: str, *given: Any) -> Any:
        if kind == "conv":
            window = {"size": given[0], "stride": given[1], "padding": paddings[given[2]]}
            return rv.Conv(1.3, 0.2, **window, circular=given[2] == "CIRCULAR")
        if kind == "residual":
            return rv.residual(*(layer(*each) for each in given))
        plain = {"pool": rv.AvgPool(2), "global": rv.GlobalPool(), "flatten": rv.Flatten()}
        return (plain | {"dense": rv.Dense(1.3, 0.2)}).get(kind) or rv.Activation(kind)

    networks = [network() for _ in range(12)]
    x = torch.randn(5, 2, 12, 12, generator=torch.Generator().manual_seed(0)).double()
    archs = [rv.Architecture([layer(*each) for each in net]) for net in networks]

    def kernels() -> torch.Tensor:
        return torch.stack(
            [torch.stack([a.ntk(x[:2], x[2:]), a.nngp(x[:2], x[2:])]) for a in archs]
        )

    if bench.peer_python:
        described = np.frombuffer(json.dumps(networks).encode(), np.uint8)
        theirs = bench.neural_tangents("drawn_gram", x=x, layers=described)
        work = "both kernels of twelve random convolutional networks, 2×3 images of 12×12"
        yield compare(work, "neural-tangents", bench.timed(kernels), theirs, None, 1e-10)


def ensemble(bench: Bench) -> Iterator[Row]:
    """neural-tangents has an error of 1e-8 on the diagonal, which late times magnify."""
    x, x_new = torch.randn(2, 1000, 8, generator=torch.Generator().manual_seed(0)).double()
    y, times, arch = x[:, 0].sin(), [10.0, 1000.0], rv.mlp(5, "relu", 1.4, 0.1)

    def predict() -> torch.Tensor:
        flows = [rv.KernelFlow(kernel, x, y, ridge=0.01) for kernel in (arch.ntk, arch.nngp)]
        variances = [flow.variance(x_new, [*times, math.inf]) for flow in flows]
        means = [flow.predict(x_new, [*times, math.inf]) for flow in flows]
        return torch.stack([torch.stack(means), torch.stack(variances)])

    if bench.peer_python:
        ours = bench.timed(predict)
        theirs = bench.neural_tangents("ensemble", x=x, y=y, x_new=x_new, times=times, ridge=0.01)
        work = "means and variances of NTK and NNGP ensembles, n = 1000, three times"
        yield compare(work, "neural-tangents", ours, theirs, None, 1e-6)


def sampled_flow(bench: Bench) -> Iterator[Row]:
    """Two draws, on the first sample whose closest points let such networks stay lazy."""
    kernel, x = rv.ResidualNTK(2), rv.sample_sphere(16 + 16, 3, seed=1).to(bench.device)
    y = rv.add_noise(rv.rkhs_target(kernel, 3, seed=1)(x[:16]), 0.3, seed=1)
    x, x_new = x.float().split(16)

    def dense() -> torch.Tensor:
        net = rv.ResidualNetwork(3, 8192, 2, device=bench.device)
        return rv.NetworkFlow(net, x, y, tolerance=0.01).predict(x_new, math.inf)

    ours = bench.timed(lambda: rv.sample_network_flow(kernel, x, y, 8192).predict(x_new, math.inf))
    theirs = bench.timed(dense, budget=0, least=1, warm=True)
    difference = ((ours.value - theirs.value).norm() / theirs.value.norm()).item()
    work = "training to t = ∞, n = 16, L = 2, m = 8192, float32"
    yield Row(work, "our dense flow", ours.seconds, theirs.seconds, 30, difference, 0.1)


def tangent_kernel(bench: Bench) -> Iterator[Row]:
    net = rv.ResidualNetwork(3, 512, mirrored=False, device=bench.device)
    x, work = (
        rv.sample_sphere(64, 3).float().to(bench.device),
        "tangent kernel, n = 64, m = 512, L = 5, float32",
    )
    ours = bench.timed(lambda: net.tangent_kernel(x))
    yield compare(
        work, "torch.func", ours, bench.timed(lambda: plain.kernel_by_jacobian(net, x)), 25, 1e-4
    )
    if bench.peer_python:
        weights = torch.stack(list(net.parameters())).detach()
        frozen = {"embedding": net.embedding, "readout": net.readout, "branch_scale": 0.5}
        theirs = bench.neural_tangents(
            "tangent_kernel", x=x, inner=weights[::2], outer=weights[1::2], **frozen
        )
        yield compare(work, "neural-tangents", ours, theirs, 25, 1e-4)


def module_kernel(bench: Bench) -> Iterator[Row]:
    """Against the faster form of torch.func, and the fastest installed library that agrees.

    Values are compared relative to the largest.
    """
    forms = {
        "torch.func, Jacobian": plain.kernel_by_jacobian,
        "torch.func, NTK-vector": plain.kernel_by_products,
    }
    libraries = {name: kernel for name, kernel in LIBRARIES.items() if find_spec(name)}
    for name, count, target in (
        ("MLP 784-1024-1024-1", 256, 100),
        ("MLP 784-1024-1024-10", 32, 100),
        ("ResNet-18", 64, 20),
        ("transformer", 64, 3),
        ("MLP 3-64-1", 500, 1),
    ):
        net, x = (part.to(bench.device) for part in module_problem(name, count))
        ours = bench.timed(lambda: rv.tangent_kernel(net, x))
        work, size = f"tangent kernel of {name}, n = {count}, float32", ours.value.max().item()
        for peers, goal in (forms, target), (libraries, None):
            rows = []
            for peer, kernel in peers.items():
                try:
                    once = bench.timed(lambda: kernel(net, x), budget=0, least=1, warm=True)
                except Exception as error:
                    print(f"{peer} cannot do {name}: {error!r:.120}", file=sys.stderr)
                    continue
                near = all(once.seconds < 2 * row.peer_seconds for row in rows)
                theirs = bench.timed(lambda: kernel(net, x), warm=True) if near else once
                row = compare(work, peer, ours, theirs, goal, 1e-3)
                rows.append(replace(row, difference=row.difference / size))
            agreeing = [row for row in rows if goal or row.difference <= row.tolerance]
            yield from sorted(agreeing, key=lambda row: row.peer_seconds)[:1]


def kernel_draw(bench: Bench) -> Iterator[Row]:
    """The two sides are different draws, so they agree only as far as two draws do: to a few times
    4/√m.
    """
    x, width = rv.sample_sphere(8, 3).float().to(bench.device), 4096
    ours = bench.timed(lambda: rv.sample_tangent_kernel(rv.ResidualNTK(), x, width))
    dense = bench.timed(lambda: rv.ResidualNetwork(3, width, mirrored=False, device=bench.device))
    theirs = dense._replace(value=dense.value.tangent_kernel(x))
    yield compare(
        "kernel draw, n = 8, L = 5, m = 4096, float32",
        "building the dense network",
        ours,
        theirs,
        100,
        0.3,
    )


def paths(bench: Bench) -> Iterator[Row]:
    for size, target in ((16, 3), (64, 2.5)):
        problem = [matrix.to(bench.device) for matrix in path_problem(256, size)]
        ours, theirs = (
            bench.timed(lambda: path(*problem)) for path in (rv.isospectral_path, plain.path)
        )
        yield compare(
            f"256 W paths, 25 steps, h = {size}, float64",
            "batched matrix_exp",
            ours,
            theirs,
            target,
            1e-11,
        )


def kernel_flow(bench: Bench) -> Iterator[Row]:
    """neural-tangents has an error of 5e-9 on the diagonal, which late times magnify."""
    kernel, x, y, x_new = regression(2000)
    cases = (
        ("t = 1000", [1000.0], 10),
        ("t = ∞", [math.inf], 4),
        ("50 times up to 1e6", np.geomspace(1, 1e6, 50), 1.5),
    )
    for label, times, target in cases if bench.peer_python else ():
        ours = bench.timed(lambda: rv.KernelFlow(kernel, x, y).predict(x_new, times))
        theirs = bench.neural_tangents("kernel_flow", x=x, y=y, x_new=x_new, times=times)
        yield compare(
            f"kernel flow, n = 2000, 2000 test points, {label}",
            "neural-tangents",
            ours,
            theirs,
            target,
            1e-4,
        )


def network_flow(bench: Bench) -> Iterator[Row]:
    """Four random problems, each at the loosest tolerance that comes within 3% in L² over the test
    points.

    Descent is timed once, since it takes many seconds.
    """
    for seed in range(4):
        *problem, eigenvalues = network_training(16, 512, seed)
        net, x, y, x_new = (part.to(bench.device, torch.float32) for part in problem)
        t, steps = 14 * 16 / eigenvalues[0].item(), math.ceil(14 * eigenvalues[-1] / eigenvalues[0])
        plain.descent(net, x, y, 1, steps=20)
        theirs = bench.timed(
            lambda: plain.descent(net, x, y, t, steps)(x_new), budget=0, least=1, warm=True
        )
        for tolerance in (0.01, 0.003, 0.001, 0.0005):
            ours = bench.timed(
                lambda: rv.NetworkFlow(net, x, y, tolerance=tolerance).predict(x_new, t), budget=0
            )
            if (
                difference := ((ours.value - theirs.value).norm() / theirs.value.norm()).item()
            ) <= 0.03:
                break
        work = "network flow to t = 14n/λ_0, n = 16, m = 512, L = 2, float32"
        work += f": problem {seed}, tolerance {tolerance}"
        yield Row(
            work, f"{steps} steps of descent", ours.seconds, theirs.seconds, 40, difference, 0.03
        )


def evolution(bench: Bench) -> Iterator[Row]:
    policy, task = rv.ODEtoODE(2, 16, 1, 25), rv.Pendulum(100)
    space = policy.space()
    theta = space.join(policy.point()).detach().to(bench.device, torch.float64)

    def generation(objective: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        return next(
            rv.ascend(
                objective, space, theta, sigma=0.05, population=256, step=0.01, antithetic=True
            )
        ).theta

    ours = bench.timed(lambda: generation(rv.policy_objective(policy, task)))
    theirs = bench.timed(
        lambda: generation(lambda thetas: plain.member_loop(policy, task, thetas)),
        least=1,
        warm=True,
    )
    work = "ES generation, 256 members, h = 16, N = 25, 100 environment steps, float64"
    yield compare(work, "a loop over members", ours, theirs, 20, 1e-8)


def compiled_gram(bench: Bench) -> Iterator[Row]:
    """Against the plain recursion under both compilers, and against the speed of memory."""
    n, kernel = (32768 if bench.device == "cuda" else 4096), rv.ResidualNTK()
    x, y = (rv.sample_sphere(n, 3, seed=seed).to(bench.device, torch.float32) for seed in (0, 1))
    work, whole = f"Gram {n}×{n}, d = 3, L = 5, float32", bench.timed(lambda: kernel(x, y))
    ours, target = whole._replace(value=whole.value[:256]), torch.empty_like(whole.value)
    # A copy moves each byte twice, so writing the output once at its bandwidth takes half its time.
    copy = bench.timed(lambda: target.copy_(whole.value)[:256])
    floor = copy._replace(seconds=copy.seconds / 2)
    yield compare(
        work,
        "writing it at copy bandwidth",
        ours,
        floor,
        0.4 if bench.device == "cuda" else None,
        0,
    )

    # In float32 the recursion keeps only half its digits near the cusps.
    recursion = torch.compile(lambda x, y: plain.ntk(x @ y.T, 5, 0.5))
    theirs = bench.timed(lambda: recursion(x, y)[:256])
    yield compare(work, "torch.compile", ours, theirs, 5 if bench.device == "cuda" else None, 1e-3)
    if find_spec("jax"):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        place = jax.devices("gpu" if bench.device == "cuda" else "cpu")[0]
        jitted = jax.jit(
            lambda x, y: plain.ntk(jax.numpy.matmul(x, y.T, precision="highest"), 5, 0.5, jax.numpy)
        )
        inputs = [jax.device_put(z.cpu().numpy(), place) for z in (x, y)]
        theirs = bench.timed(lambda: jitted(*inputs).block_until_ready())
        yield compare(
            work,
            "jax.jit",
            ours,
            theirs._replace(value=torch.tensor(np.array(theirs.value[:256]))),
            None,
            1e-3,
        )


def measure(group: Callable[[Bench], Iterator[Row]], bench: Bench) -> list[Row]:
    return list(group(bench))


GROUPS = [
    gram,
    compiled_gram,
    limit_kernel,
    convolutional_kernel,
    drawn_convolutions,
    ensemble,
    tangent_kernel,
    module_kernel,
    kernel_draw,
    kernel_flow,
    network_flow,
    sampled_flow,
    paths,
    evolution,
]
