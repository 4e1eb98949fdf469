"""The user's own optimiser, schedule, loader and named network."""

import sys

import numpy as np
import pytest
import torch
import xarray as xr
from helpers import NEW, VOTES, X, fitted, own_network
from torch import nn, optim
from torch.optim import lr_scheduler

import ensunc
from ensunc.training import loop


def stop_at(member, epoch):
    def stop(record):
        if (record["member"], record["epoch"]) == (member, epoch):
            raise KeyboardInterrupt

    return stop


def test_own_functions_that_equal_the_built_in_ones_train_the_same_members():
    def optimizer(named_parameters):
        weights = [p for name, p in named_parameters if "bias" not in name]
        biases = [p for name, p in named_parameters if "bias" in name]
        groups = [{"params": weights}, {"params": biases, "weight_decay": 0}]
        return optim.AdamW(groups, 0.02, weight_decay=0.3)

    built_in = fitted(schedule="cosine", learning_rate=0.02, weight_decay=0.3).predict(NEW)
    for schedule in ("cosine", lr_scheduler.CosineAnnealingLR):
        own = fitted(optimizer=optimizer, schedule=schedule).predict(NEW)
        np.testing.assert_allclose(own.probability, built_in.probability, atol=1e-3)
    constant = fitted(optimizer=optimizer).predict(NEW)
    assert abs(constant.probability - built_in.probability).max() > 0.02


class CountingSGD(optim.SGD):
    """Keeps plain numbers in its state and in its groups, as many published optimisers do."""

    def step(self):
        group = self.param_groups[0]
        group["steps"] = group.get("steps", 0) + 1
        state = self.state[group["params"][0]]
        state["sum"] = state.get("sum", 0.0) + 1 / group["steps"]
        group["lr"] = 0.05 / state["sum"]
        super().step()


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optim.NAdam, "schedule": lambda o, n: lr_scheduler.OneCycleLR(o, 0.05, n)},
        {"optimizer": CountingSGD, "network": own_network},
        {"schedule": lambda o, n: lr_scheduler.ReduceLROnPlateau(o, patience=1, threshold=0.5)},
        {"optimizer": optim.Adafactor, "schedule": "cosine", "network": own_network},
    ],
)
def test_resuming_with_own_functions_gives_identical_results(options, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    model = ensunc.Ensemble("panel", members=2, epochs=6, **options)
    expected = model.fit(X, VOTES).predict(NEW)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, VOTES, folder=tmp_path, callback=stop_at(1, 3))
    epochs = []
    model.fit(X, VOTES, folder=tmp_path, callback=lambda record: epochs.append(record["epoch"]))
    assert epochs == [3, 4, 5, 6]
    loaded = ensunc.Ensemble.load(tmp_path, network=options.get("network"))
    xr.testing.assert_equal(loaded.predict(NEW), expected)


def test_members_are_never_mixed_with_those_of_another_rate_or_schedule(tmp_path, count_epochs):
    def fit(rate, milestone):
        fitted(
            folder=tmp_path,
            members=1,
            optimizer=lambda parameters: optim.Adam(parameters, rate),
            schedule=lambda optimizer, steps: lr_scheduler.MultiStepLR(optimizer, [milestone]),
        )

    fit(0.01, 5)
    fit(0.01, 5)
    assert len(count_epochs) == 4
    for changed in ((0.02, 5), (0.01, 20)):
        with pytest.raises(ensunc.InputError, match="other data or settings"):
            fit(*changed)


ELSEWHERE = nn.Linear(3, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": optim.SGD(ELSEWHERE.parameters())}, "each member needs its own"),
        ({"optimizer": lambda _: optim.SGD(ELSEWHERE.parameters())}, "another network's"),
        ({"optimizer": lambda _: None}, "Return a torch.optim.Optimizer"),
        ({"optimizer": optim.LBFGS}, "closure"),
        ({"schedule": lambda optimizer: None}, "lambda optimizer, steps"),
        ({"schedule": lambda optimizer, steps: 0.1}, "such as LambdaLR"),
        ({"loader": {"batch_size": 4}}, "`batch_size` as a setting"),
        ({"network": "no_such_module:build"}, "There is no module no_such_module"),
        ({"network": "helpers:build"}, "helpers has no build.*own_network"),
        ({"network": "nets/mine.py:build"}, "such as nets:build"),
        ({"network": "helpers:X"}, "Name a function or a class"),
    ],
)
def test_mistakes_name_their_fix(options, message):
    with pytest.raises(ensunc.InputError, match=message):
        fitted(**options)


def test_what_is_ignored_is_pointed_out():
    class Lit(nn.Linear):
        def training_step(self, batch):
            raise AssertionError

    with pytest.warns(ensunc.EnsuncWarning, match="training_step and configure_optimizers are"):
        fitted(network=lambda outputs: Lit(3, outputs), epochs=1)
    with pytest.warns(ensunc.EnsuncWarning, match="learning_rate has no effect"):
        fitted(optimizer=optim.Adam, learning_rate=0.1, epochs=1)
    with pytest.warns(ensunc.EnsuncWarning, match="`loader` has no effect"):
        fitted(loader={"num_workers": 2}, epochs=1)


class Jittered:
    def __init__(self, x, log=None):
        self.x, self.log = torch.tensor(x).float(), log

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        if self.log and torch.utils.data.get_worker_info():
            self.log.touch()
        return self.x[row] + torch.randn(3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork.*")
def test_a_loader_reads_in_workers_and_their_number_changes_nothing(tmp_path, monkeypatch):
    def fit(loader, **options):
        model = ensunc.Ensemble(network=own_network, members=1, epochs=3, loader=loader)
        dataset = Jittered(X[:300], tmp_path / "worker")
        return model.fit(dataset, VOTES[:300], validation=(X[300:], VOTES[300:]), **options)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    expected = fit({"num_workers": 0}).predict(NEW)
    assert not (tmp_path / "worker").exists()
    with pytest.raises(KeyboardInterrupt):
        fit({"num_workers": 1}, folder=tmp_path / "run", callback=stop_at(0, 2))
    resumed = fit({"num_workers": 2, "persistent_workers": True}, folder=tmp_path / "run")
    assert (tmp_path / "worker").exists()
    xr.testing.assert_equal(resumed.predict(NEW), expected)


NETS = """
import pathlib, torch
pathlib.Path("imported").touch()
def build(outputs):
    return torch.nn.Linear(3, outputs)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_code_is_imported_only_when_it_is_typed(clinic, tmp_path, monkeypatch, cli, write):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    write(NETS, "my_nets/small.py")
    np.savez("x.npz", features=X)
    ensunc.save(xr.Dataset({"votes": (("case", "grade"), VOTES)}), "votes.nc")
    named, features = ("--network", "my_nets.small:build"), ("--features", "x.npz")
    flags = ("--methods", "uvc", "--members", 2, "--epochs", 2, "--folds", 0, "--prepare")
    cli("study", "votes.nc", *features, *named, *flags, "--out", "run")
    cli("train", "run", *named)
    cli("gather", "run", *named)
    uses = [
        ("study", "--config", "run/study.toml"),
        ("train", "run"),
        ("gather", "run"),
        ("predict", "run", *features, "--out", "new"),
        ("refer", "run", *features, "--budget", 3, "--out", "list.csv"),
        ("export", "run", "--out", "model.pt2"),
    ]
    for words in uses:
        cli(*words, *named)
    (tmp_path / "imported").unlink()
    del sys.modules["my_nets.small"], sys.modules["my_nets"]
    for words in uses:
        assert "--network" in cli(*words, fails=True)
    cli("report", "run")
    write('network = "my_nets.small:build"', "recipe.toml")
    assert "--network" in cli("recipe", "finetune", "--config", "recipe.toml", fails=True)
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_prepared_study_needs_its_functions_to_train_and_not_to_predict(tmp_path):
    code = {"optimizer": optim.RMSprop, "schedule": lr_scheduler.CosineAnnealingLR}
    options = {"methods": "dup", "members": 2, "epochs": 2, "folds": 0, "evidence": False}
    options |= {"features": X, "quiet": True}
    whole = ensunc.run_study(VOTES, tmp_path / "whole", **options, **code)
    ensunc.run_study(VOTES, tmp_path / "run", prepare_only=True, **options, **code)
    with pytest.raises(ensunc.InputError, match="optimizer=, schedule="):
        ensunc.Study(tmp_path / "run", quiet=True).train()
    study = ensunc.Study(tmp_path / "run", quiet=True, **code)
    for member in (1, 0):
        study.train(member)
    study.gather()
    xr.testing.assert_equal(study.results["dup"], whole.results["dup"])
    assert len(ensunc.Study(tmp_path / "run", quiet=True).refer(features=NEW, budget=3)) == 30
