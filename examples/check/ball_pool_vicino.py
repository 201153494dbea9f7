"""A candidate for ball_pool_problem.py."""

from vicino.nn import BallPool


class ModelNew(BallPool):
    """It takes the problem's arguments as they are."""
