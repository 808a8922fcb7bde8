"""The repair of multipliers, on which every lower bound rests."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import SET_A, SET_B

import convexsvm as cs
from convexsvm.certificate.dual_point import DualSet, feasible_dual

BOX = DualSet.of(cs.SoftSVM(*SET_B, C=1)._form)  # 0 ≤ a ≤ 1, and y = (−, +, −, +).


def test_a_feasible_point_is_left_alone():
    assert BOX.repair(np.array([0.25, 1, 1, 0.25])).tolist() == [0.25, 1, 1, 0.25]


def test_entries_outside_the_box_are_clipped_and_those_that_are_no_numbers_dropped():
    assert BOX.repair(np.array([-3, 7, 1.5, np.nan])).tolist() == [0, 1, 1, 0]


def test_free_rows_absorb_a_small_imbalance_so_that_the_others_keep_their_roles():
    # The excess of 1/8 is shared in proportion to the rooms, which are 1/4 and 3/8.
    repaired = BOX.repair(np.array([0.25, 1, 1, 0.375]))
    assert repaired[1:3].tolist() == [1, 1]
    assert repaired[[0, 3]] == pytest.approx([0.3, 0.3], rel=1e-15)


def test_with_no_room_the_heavier_class_is_scaled_down():
    assert BOX.repair(np.array([1.0, 1, 0, 1])).tolist() == [1, 0.5, 0, 0.5]


def test_a_constraint_on_b_joins_the_balance():
    problem = cs.HardSVM(*SET_A, constraints=lambda v: [v.b <= -3, v.w == 2])
    box = DualSet.of(problem._form)
    # Σyᵢaᵢ − ν₀ = 0, and the equality's multiplier may be negative.
    assert box.repair(np.array([0, 1, 3, 0, 2, -5.0])).tolist() == [0, 1, 3, 0, 2, -5]
    assert box.repair(np.array([0, 1, 3, 0, -2, -5.0]))[4] == 0


@pytest.mark.parametrize("seed", range(20))
def test_any_point_becomes_feasible_to_rounding(seed):
    generator = np.random.default_rng(seed)
    y, upper = np.tile([-1.0, 1.0], 15), 10 ** generator.uniform(-6, 6, 30)
    box = DualSet(np.zeros(30), upper, y[:, None], np.zeros(1))
    a = box.repair(upper * generator.uniform(-0.5, 1.5, 30))
    assert a.any()
    assert ((a >= 0) & (a <= upper)).all()
    assert abs(sum(map(Fraction, y * a))) <= 1e-15 * a.sum()


@pytest.mark.parametrize("seed", range(10))
def test_a_point_is_brought_to_the_totals_of_a_nu_problem(seed):
    generator = np.random.default_rng(seed)
    y = np.tile([-1.0, 1.0], 15)
    box = DualSet.of(cs.NuSVM(generator.normal(size=(30, 2)), y, nu=0.8)._form)
    a = box.repair(generator.uniform(-0.02, 0.02, 30))
    assert ((a >= 0) & (a <= box.upper)).all()
    assert [a[y < 0].sum(), a[y > 0].sum()] == pytest.approx([0.4, 0.4], rel=1e-14)


@pytest.mark.parametrize("C", [0.1, 0.03, 0.07])
def test_multipliers_that_are_all_on_bounds_can_be_balanced_exactly(C):
    """K is I, and no multiplier is free. The correction then needs terms of both signs."""
    n = 1200
    z = np.random.default_rng(0).normal(size=n) * 1000
    problem = cs.RegressionSVM(np.arange(n) * 100.0, z, nu=0.5, C=C, kernel=cs.RBF(1.0))
    order = np.argsort(z)
    a = np.zeros(2 * n)
    a[order[-n // 4 :]] = a[n + order[: n // 4]] = C
    assert feasible_dual(problem._form, a, None).shrinkage < 1e-14
