"""`check`, given one step of a trace. The steps are worked out by hand in tests/textbook/."""

import numpy as np
import pytest
from helpers import SET_B

import convexsvm as cs

METHODS = ["barrier", "admm", "subgradient", "active_set", "smo", "projected_gradient"]
B = cs.SoftSVM(*SET_B, C=1)
SMO = cs.trace(B, "smo", convention="textbook").steps


@pytest.mark.parametrize(
    "answers",
    [
        {"alpha": "(C, C, 0, 0)", "w": 1, "objective": "3/2"},
        {"alpha": [-1, 1, 0, 0], "b": -1.5},
        {"alpha": [0.25, 0.25, 0, 0], "objective": 0.375, "convention": "mean"},
    ],
)
def test_right_answers_for_a_step(answers):
    assert cs.check(SMO[1], **answers)


def test_a_rounded_answer_is_right_unless_tol_forbids_it():
    rounded = {"alpha": "0.72 1 0.5 0.22", "w": 0.667}  # Step 3 has a = (13/18, 1, 1/2, 2/9).
    assert cs.check(SMO[3], **rounded)
    assert set(cs.check(SMO[3], **rounded, tol=1e-6).wrong) == {"alpha", "w"}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"alpha": [0.5, 1, 0.5, 0]}, "its value at step 2, and not at step 1"),
        ({"alpha": "5/9 1 1 5/9"}, "the optimum, which step 1 has not reached"),
        ({"objective": 0.375}, "another scale"),
        ({"objective": 3.5}, "not the dual objective"),
        ({"alpha": [2, 2, 0, 0]}, "the box's edge"),
        ({"alpha": [1, 1]}, "needs 4 numbers"),
        ({"w": "one"}, "cannot be read"),
    ],
)
def test_a_wrong_answer_is_told_what_it_is(answer, words):
    (fault,) = cs.check(SMO[1], **answer).wrong.values()
    assert words in fault


def test_a_blank_is_unanswered_and_zero_needs_no_digits():
    feedback = cs.check(SMO[2], w=0, alpha=[..., ..., ..., ...])
    assert (feedback.right, feedback.unanswered) == (("w",), ("alpha",))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("convention", ["mean", "textbook"])
def test_three_digits_are_right_and_a_tenth_more_is_wrong(method, convention):
    for step in cs.trace(B, method, convention=convention, max_iter=4).steps[2:]:
        rounded = [f"{each:.3g}" for each in step.multipliers]
        assert cs.check(step, alpha=rounded, b=f"{step.b:.3g}")
        assert not cs.check(step, alpha=1.1 * np.array(step.multipliers))


@pytest.mark.parametrize(
    ("subject", "answer", "message"),
    [
        (SMO[1], {"support": [0, 1]}, "Of a step, only"),
        (cs.trace(B, "smo"), {"w": 1}, r"trace.steps\[1\]"),
        (
            cs.trace(cs.HardSVM([0, 1], [0, 1], kernel=cs.RBF(1)), "smo").steps[1],
            {"w": 1},
            "linear",
        ),
    ],
)
def test_what_a_step_cannot_be_asked(subject, answer, message):
    with pytest.raises(cs.InputError, match=message):
        cs.check(subject, **answer)
