"""Compiled steps against torch's, which are the naive version."""

import pytest
import torch
import xarray as xr
from helpers import NEW, VOTES, X, fitted

import ensunc
from ensunc.training import compiled, head_steps, loop, trainer
from ensunc.training.head_steps import HeadSteps


def with_torch(monkeypatch):
    monkeypatch.setattr(trainer, "can_compile", lambda task: False)


@pytest.mark.parametrize(
    ("method", "grades", "settings"),
    [
        ("uvc", 3, {}),
        ("uvc", 4, {"hidden": (), "schedule": "cosine"}),
        ("uvc", 3, {"hidden": (7, 5, 6), "shortcut": False, "batch_size": 1000}),
        ("dup", 3, {}),
        ("dup", 3, {"target": "soft", "reads": "prelogits"}),
        ("panel", 3, {}),
        ("panel", 2, {"components": 1, "mixture_gain": 0.1}),
        ("panel", 11, {"components": 6}),
    ],
)
def test_compiled_steps_match_torch(monkeypatch, count_epochs, rng, method, grades, settings):
    logits = X @ rng.normal(size=(3, grades))
    votes = rng.multinomial(rng.integers(1, 5, len(X)), torch.tensor(logits).softmax(1))
    options = {"members": 2, "epochs": 3} | settings
    if "reads" in settings:  # With a base of their own, the heads too stop after three epochs.
        options["base"] = ensunc.Ensemble("uvc", members=2, epochs=3).fit(X, votes)
    fast = ensunc.Ensemble(method, **options).fit(X, votes)
    assert isinstance(count_epochs[-1].stepper, HeadSteps)
    with_torch(monkeypatch)
    naive = ensunc.Ensemble(method, **options).fit(X, votes)
    assert not isinstance(count_epochs[-1].stepper, HeadSteps)
    xr.testing.assert_allclose(fast.history, naive.history, atol=1e-4)
    xr.testing.assert_allclose(fast.predict(NEW), naive.predict(NEW), atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd"},
        {"class_weights": "balanced"},
        {"augment": lambda x: x + 1},
        {"method": "dup", "target": "raw"},
        {"method": "dup", "regression": 1.0},
        {"method": "dup", "second_head": True},
        {"scaling": "plain", "diversity": "seeds"},
    ],
)
def test_unsupported_settings_fall_back_to_torch(count_epochs, settings):
    fitted(epochs=1, **settings)
    assert not isinstance(count_epochs[-1].stepper, HeadSteps)


def test_a_setting_that_the_compiled_steps_do_not_know_falls_back_to_torch(
    count_epochs, monkeypatch
):
    known = head_steps._SUPPORTED_SETTINGS - {"schedule"}
    monkeypatch.setattr(head_steps, "_SUPPORTED_SETTINGS", known)
    fitted(epochs=1)
    assert isinstance(count_epochs[-1].stepper, HeadSteps)
    fitted(epochs=1, schedule="cosine")
    assert not isinstance(count_epochs[-1].stepper, HeadSteps)


@pytest.mark.parametrize("compiled_first", [True, False])
def test_either_resumes_the_others_checkpoint(tmp_path, monkeypatch, compiled_first):
    def stop(epoch):
        if epoch["epoch"] == 3:
            raise KeyboardInterrupt

    expected = fitted("panel").predict(NEW)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "can_compile", lambda task: compiled_first)
    model = ensunc.Ensemble("panel", members=3, epochs=4, threshold=0.5)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, VOTES, folder=tmp_path, callback=stop)
    monkeypatch.setattr(trainer, "can_compile", lambda task: not compiled_first)
    epochs = []
    model.fit(X, VOTES, folder=tmp_path, callback=lambda record: epochs.append(record["epoch"]))
    assert set(epochs) == {3, 4}
    xr.testing.assert_allclose(model.predict(NEW), expected, atol=1e-4)


def test_a_member_is_the_same_to_the_bit_in_any_stack_and_thread(monkeypatch):
    alone = fitted("panel", members=1)._only_predictor().members[0].state
    monkeypatch.setattr(head_steps, "threads", lambda: 4)
    monkeypatch.setattr(head_steps, "_MIN_WORK_FOR_THREADS", 0)
    stacked = fitted("panel", members=4)._only_predictor().members[0].state
    assert all(torch.equal(alone[name], stacked[name]) for name in alone)


def test_a_loss_that_overflows_is_an_error():
    with pytest.raises(ensunc.InputError, match="turned NaN or infinite"):
        fitted(learning_rate=1e30)


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_extra_ensembles_in_threads_give_the_same_evidence_and_stop(clinic, tmp_path, monkeypatch):
    def study(out, **more):
        options = {"members": 2, "epochs": 3, "folds": 0, "methods": "uvc", "quiet": True}
        ensunc.run_study(
            clinic / "grades.csv", out, features=clinic / "features.csv", **options | more
        )
        return [(out / name).read_text() for name in ("curve.csv", "withheld.csv")]

    def stop(epoch):
        raise KeyboardInterrupt

    in_turn = study(tmp_path / "in turn")
    monkeypatch.setattr("ensunc.training.run.threads", lambda: 4)
    assert study(tmp_path / "at once") == in_turn
    with pytest.raises(KeyboardInterrupt):
        study(tmp_path / "stopped", callback=stop, epochs=10**6, patience=10**6)


def test_compiling_ahead_serves_training():
    compiled.compile_ahead()
    fitted("panel", epochs=1)
    assert len(compiled.run.signatures) == 1
