"""A slice is `proved` only when every hypothesis is, and combinations that cannot work are refused."""

import pytest

from operators.base import Diagonal
from recon.compatibility import SMOOTH_PRIORS, CombinationError
from recon.denoisers.base import Averagedness, SmoothPrior
from recon.denoisers.fourier import QuadraticFourier
from recon.denoisers.registry import load_denoiser
from recon.problem import Problem
from recon.solve import ALGORITHMS, solve
from tests.recon.dense import dense_problem, measure

MATRIX, DATA = measure()


def guarantee(averagedness=None, problem=None, **settings):
    denoiser = QuadraticFourier()
    denoiser.averagedness = averagedness or denoiser.averagedness
    return solve(problem or dense_problem(MATRIX, DATA), denoiser, **settings)[0].guarantee


@pytest.mark.parametrize(
    ("algorithm", "theta"),
    [("drs", 0.5), ("admm", 0.5), ("hqs", 2 / 3), ("red-pgd", 2 / 3), ("red-gd", 0.8), ("gd", 0.8)],
)
def test_a_convex_prior_is_proved_with_the_composed_averagedness(algorithm, theta):
    found = guarantee(algorithm=algorithm, max_iterations=5)
    assert (found.level, found.theta) == ("proved", pytest.approx(theta, abs=0.04))
    assert "a fixed point is assumed to exist" in found.reason


def test_the_reason_says_how_the_inner_solve_was_controlled():
    assert "summable" in guarantee(anderson=False).reason
    start = dense_problem(MATRIX, DATA).start
    closed = Problem(Diagonal(start.sign()), start, start, start.new_full((1,), 0.05))
    assert "closed form" in guarantee(problem=closed, data_term="laplace").reason
    uncontrolled = guarantee(data_term="laplace")
    assert uncontrolled.level == "measured"
    assert "inner ADMM" in uncontrolled.reason


@pytest.mark.parametrize("algorithm", ["pgd", "red-gd", "gd"])
def test_power_iteration_alone_never_proves(algorithm):
    assert guarantee(algorithm=algorithm).level == "proved"
    found = guarantee(problem=dense_problem(MATRIX, DATA, slack=5), algorithm=algorithm)
    assert found.level == "measured"
    assert "Lanczos" in found.reason


def test_an_estimated_theta_is_only_measured():
    assert guarantee(Averagedness(0.5, False, "estimated"), max_iterations=2).level == "measured"


def test_douglas_rachford_needs_theta_of_a_half_where_proximal_gradient_does_not():
    weaker = Averagedness(0.7, True, "by construction")
    found = guarantee(weaker, max_iterations=2)
    assert (found.level, found.theta) == ("none", None)
    assert "theta <= 1/2" in found.reason
    assert guarantee(weaker, algorithm="pgd", max_iterations=2).level == "proved"


def test_an_unmatched_adjoint_leaves_only_the_residual():
    problem = dense_problem(MATRIX, DATA)
    problem.operator.matched = False
    assert guarantee(problem=problem).level == "measured"
    assert guarantee(problem=problem, max_iterations=2).level == "none"


def test_an_unknown_denoiser_is_measured_only_once_the_residual_has_fallen():
    assert guarantee(Averagedness()).level == "measured"
    assert guarantee(Averagedness(), tolerance=0, max_iterations=30).level == "none"


@pytest.mark.parametrize("data_term", ["poisson", "laplace", "constraint"])
@pytest.mark.parametrize("algorithm", ["pgd", "red-gd", "gd"])
def test_gradient_algorithms_refuse_non_smooth_terms_and_name_one_that_works(algorithm, data_term):
    with pytest.raises(CombinationError, match="not smooth") as refusal:
        guarantee(algorithm=algorithm, data_term=data_term)
    advised = str(refusal.value).split("use algorithm ")[1].split(",")[0]
    assert advised in ALGORITHMS
    assert guarantee(algorithm=advised, data_term="laplace", tolerance=0.01).level == "measured"


def test_gradient_descent_needs_a_smooth_prior_and_poisson_needs_counts():
    with pytest.raises(CombinationError, match="red-gd"):
        solve(dense_problem(MATRIX, DATA), load_denoiser("wavelet"), algorithm="gd")
    with pytest.raises(CombinationError, match="gaussian"):
        guarantee(data_term="poisson")
    assert all(isinstance(load_denoiser(name), SmoothPrior) for name in SMOOTH_PRIORS)
