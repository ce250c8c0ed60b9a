import rntk_verify as rv

from . import plain
from .feature import Feature, Work, distance, grid, sizes
from .inputs import path_problem


class OrthogonalPath(Feature):
    params = grid("members=2 h=16", "members=256 h=16", "members=256 h=64")

    @staticmethod
    def prepare(case, place):
        size = sizes(case)
        problem = [place(matrix) for matrix in path_problem(size["members"], size["h"])]
        return Work(
            lambda: rv.isospectral_path(*problem),
            lambda path: distance(path[:2], plain.path(*(matrix[:2].double() for matrix in problem))),
        )
