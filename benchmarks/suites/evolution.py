import rntk_verify as rv

from . import plain
from .feature import Feature, Work, distance, grid, sizes


class Generation(Feature):
    """One generation's returns on the pendulum.

    The oracle evaluates the first members one by one.
    """

    version = "2"
    params = grid(
        "members=8 h=4 N=4 K=10", "members=256 h=16 N=25 K=10 gated", "members=256 h=16 N=25 K=100"
    )

    @staticmethod
    def prepare(case, place):
        size = sizes(case)
        policy, task = rv.ODEtoODE(2, size["h"], 1, size["N"]), rv.Pendulum(size["K"])
        theta = place(policy.space().join(policy.point()).detach())

        def returns(objective):
            return rv.es_gradient(objective, theta, sigma=0.05, population=size["members"]).returns

        def first_members(thetas):
            values = thetas.new_zeros(len(thetas))
            values[:4] = plain.member_loop(policy, task, thetas[:4])
            return values

        return Work(
            lambda: returns(rv.policy_objective(policy, task)),
            lambda found: distance(found[:4], returns(first_members)[:4]),
        )
