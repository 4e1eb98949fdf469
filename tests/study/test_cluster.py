"""Real processes on this machine: job arrays, kills, and a Dask scheduler on loopback."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import xarray as xr

import ensunc

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
OPTIONS = {"members": 2, "folds": 0, "methods": ["uvc", "panel"], "epochs": 60, "patience": 60}
OPTIONS["evidence"] = False


def start(*words):
    return subprocess.Popen([sys.executable, "-m", "ensunc", *map(str, words)])


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def study(clinic, out, **more):
    return ensunc.run_study(
        clinic / "grades.csv", out, features=clinic / "features.csv", quiet=True, **OPTIONS | more
    )


@pytest.fixture(scope="module")
def unbroken(clinic, tmp_path_factory):
    return study(clinic, tmp_path_factory.mktemp("unbroken")).results


def assert_same(found, unbroken):
    """Members stacked differently round differently, so this is not to the last bit."""
    for method, ds in unbroken.items():
        np.testing.assert_allclose(found.results[method].probability, ds.probability, atol=5e-3)


@pytest.mark.slow
def test_a_killed_study_carries_on(clinic, tmp_path, unbroken):
    flags = "--members 2 --folds 0 --methods uvc,panel --epochs 60 --patience 60 --no-evidence"
    process = start(
        "study",
        clinic / "grades.csv",
        "--features",
        clinic / "features.csv",
        "--out",
        tmp_path,
        *flags.split(),
    )
    wait_for(lambda: list(tmp_path.glob("models/panel/checkpoint*")))
    process.kill()
    process.wait()
    assert not (tmp_path / "panel.nc").exists()
    for method, ds in study(clinic, tmp_path).results.items():
        xr.testing.assert_equal(ds, unbroken[method])


@pytest.mark.slow
def test_a_job_array(clinic, tmp_path, cli, unbroken):
    prepared = study(clinic, tmp_path, prepare_only=True)
    jobs = [start("train", tmp_path, "--member", member) for member in range(2)]
    wait_for(lambda: list(tmp_path.glob("models/uvc/member-1*")))
    jobs[1].kill()
    assert [job.wait() for job in jobs] == [0, -signal.SIGKILL]
    assert "--member 1" in cli("gather", tmp_path, fails=True)
    cli("train", tmp_path, "--member", 1)
    cli("gather", tmp_path)
    assert_same(prepared, unbroken)


@pytest.mark.slow
def test_processes(clinic, tmp_path, unbroken):
    assert_same(study(clinic, tmp_path, jobs=2, evidence=True), unbroken)


@pytest.mark.slow
def test_a_dask_worker_dies_in_mid_run(clinic, tmp_path, unbroken, monkeypatch):
    from distributed import Client, LocalCluster

    register, sent = Client.register_plugin, []
    monkeypatch.setattr(
        Client,
        "register_plugin",
        lambda self, plugin, name: (sent.append(name), register(self, plugin, name=name)),
    )
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        victim = next(iter(cluster.workers.values())).pid

        def kill():
            wait_for(lambda: list(tmp_path.glob("models/uvc/checkpoint*")))
            os.kill(victim, signal.SIGKILL)

        (killer := threading.Thread(target=kill)).start()
        found = study(clinic, tmp_path, scheduler=cluster.scheduler_address)
        killer.join()
        assert victim not in [worker.pid for worker in cluster.workers.values()]
    assert_same(found, unbroken)
    assert len(sent) == 1
