import numpy as np
import pytest
import xarray as xr
from scipy.stats import spearmanr, wasserstein_distance

import ensunc
from ensunc.evaluate.ranking import weighted_spearman
from ensunc.measures.spread import distance


def test_ranking_agrees_with_scipy(rng):
    votes, truth, values = (
        rng.multinomial(6, rng.dirichlet([1] * 4, 60)),
        rng.integers(4, size=60),
        np.array([1.0, 2, 3, 5]),
    )
    gaps = np.round(
        [
            wasserstein_distance(values, [values[t]], row)
            for row, t in zip(votes, truth, strict=True)
        ],
        9,
    )
    np.testing.assert_allclose(distance(votes, truth, "absolute", values), gaps)
    assert distance(
        np.array([[1, 0, 0, 1]]), np.array([1]), "wasserstein2", values
    ) == pytest.approx(5**0.5)
    grades = xr.Dataset(
        {
            "votes": (("case", "grade"), votes),
            "grade_value": ("grade", values),
            "adjudicated": ("case", truth),
        }
    )
    score = gaps + rng.normal(size=60) / 2
    result = ensunc.rank({"noisy": score, "exact": gaps}, grades)
    assert result.spearman[0] == pytest.approx(spearmanr(score, gaps)[0])
    assert result.low[0] < result.spearman[0] < result.high[0]
    assert (np.diff(result.subsample) > 0).all()
    assert result.worth[0] < result.worth[1] == pytest.approx(6)
    weight = rng.integers(3, size=60)
    assert weighted_spearman([score], gaps, weight[None]).item() == pytest.approx(
        spearmanr(score.repeat(weight), gaps.repeat(weight))[0]
    )


def test_copies_within_a_group_do_not_narrow_the_interval(rng):
    votes = rng.multinomial(6, rng.dirichlet([1, 1], 40))
    score = votes[:, 1] + rng.normal(0, 2, 40)

    def interval(copies):
        grades = xr.Dataset(
            {
                "votes": (("case", "grade"), votes.repeat(copies, 0)),
                "adjudicated": ("case", np.zeros(40 * copies, int)),
                "group": ("case", np.arange(40).repeat(copies)),
            }
        )
        table = ensunc.rank({"s": score.repeat(copies)}, grades, distance="binary")
        return table.low.item(), table.high.item()

    assert interval(10) == pytest.approx(interval(1))


@pytest.fixture
def findings(rng):
    """Grades of several findings. Only "ordered" can be ranked by every distance."""
    unordered = xr.Dataset(
        {
            "votes": (("case", "grade"), rng.multinomial(3, [1 / 3] * 3, 30)),
            "adjudicated": ("case", rng.integers(3, size=30)),
        }
    )
    ordered = unordered.assign(grade_value=("grade", [0, 1, 2]))
    return {
        "ordered": ordered,
        "unordered": unordered,
        "unadjudicated": ordered.drop_vars("adjudicated"),
        "blank": ordered.assign(adjudicated=("case", [""] * 30)),
        "unanimous": ordered.assign(votes=3 * (ordered.adjudicated == ordered.grade)),
    }


def rank_tree(findings, names, **options):
    score = xr.Dataset({"score": ("case", np.arange(30.0))})
    scores = xr.DataTree.from_dict(dict.fromkeys(names, score))
    grades = xr.DataTree.from_dict({name: findings[name] for name in names})
    return ensunc.rank(scores, grades, resamples=0, **options)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("unordered", "needs ordered grades"),
        ("unadjudicated", "no adjudicated grades"),
        ("blank", "no adjudicated grades"),
        ("unanimous", "no order to find"),
    ],
)
def test_a_finding_that_cannot_be_ranked_is_left_out(findings, name, reason):
    with pytest.warns(ensunc.EnsuncWarning, match=f"{name}: .*{reason}.*left out"):
        tree = rank_tree(findings, [name, "ordered"])
    assert list(tree.children) == ["ordered"]
    alone = ensunc.rank({"score": np.arange(30.0)}, findings["ordered"], resamples=0)
    xr.testing.assert_equal(tree["ordered"].to_dataset(), alone)
    with pytest.raises(ensunc.InputError, match=reason):
        rank_tree(findings, [name])
    with pytest.raises(ensunc.InputError, match=reason):
        ensunc.rank({"score": np.arange(30.0)}, findings[name])


def test_the_binary_distance_ranks_unordered_findings_too(findings, recwarn):
    names = ["ordered", "unordered"]
    assert list(rank_tree(findings, names, distance="binary").children) == names
    with pytest.raises(ensunc.InputError, match="use one of"):
        rank_tree(findings, names, distance="euclidean")
    assert not recwarn
