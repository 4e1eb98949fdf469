import pytest

import ensunc


def test_trust_gives_four_verdicts():
    ds = ensunc.from_arrays(
        positive=[[0.99, 0.55, 0.99, 0.9], [0.98, 0.5, 0.01, 0.2]], classes=["no", "yes"]
    )
    validation = ensunc.from_arrays(positive=[[0.5, 0.3], [0.7, 0.4]])
    result = ensunc.trust(ds, validation=validation)
    assert list(result.verdict.values) == [
        "trust: certain",
        "trust: uncertain",
        "distrust: certain",
        "distrust: uncertain",
    ]
    assert result.member_votes.values[[0, 3]].tolist() == [[0, 2], [1, 1]]
    assert (result.range[3], result.spread[3]) == pytest.approx((0.7, 0.35))
    assert ensunc.trust(ds, validation=validation, aleatoric=0.01).verdict[0] == "trust: uncertain"
    with pytest.warns(ensunc.EnsuncWarning, match="no validation"):
        ensunc.trust(ds)
