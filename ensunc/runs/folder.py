"""`RunFolder`: where each of a study's files lies, and who may write to the folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import xarray as xr

from ensunc import compat
from ensunc.config.routing import BASE
from ensunc.data.findings import UNNAMED, folder_of
from ensunc.data.netcdf import load_dataset
from ensunc.errors import InputError
from ensunc.grades.answers import as_answers
from ensunc.hints import PathLike
from ensunc.inputs.images.pixel_cache import PIXELS
from ensunc.objectives import method_names
from ensunc.runs.plan import StudyPlan
from ensunc.storage.files import damaged, existing
from ensunc.storage.manifests import read_json, write_json
from ensunc.storage.writing import TEMPORARY, locked, remove_abandoned_files

# `settings.json` holds only this until the study is prepared.
_HEADER = {"format": compat.RUN_FORMAT, "kind": "ensunc run"}
_LOCK = ".study.lock"
_RESERVED_NAMES = (
    *("settings.json", "study.toml", "choice.json", "grades.nc", "given.nc", "report.html"),
    *("features.npz", "table.npz", "backbone.safetensors", PIXELS),
    *("cases.csv", "comparison.csv", "quality.csv", "history.csv", "curve.csv", "withheld.csv"),
    "epistemic.csv",
    *("models", "validation", "evidence", "findings"),
)


@dataclass(frozen=True)
class Choice:
    """A study's main target, and the method that it recommends for each kind of case.

    `scores` has the keys "unread", for cases without a reading, and "read", for those with one.
    """

    target: str
    scores: dict[str, str]

    def method(self, read: bool) -> str:
        return self.scores.get("read" if read else "unread", self.scores["unread"])


class RunFolder:
    """A study's folder. With several findings, each has a `RunFolder` of its own inside it."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.settings_file = self.path / "settings.json"
        self.config_file = self.path / "study.toml"
        self.grades_file = self.path / "grades.nc"
        # The grades as they were passed from Python, for `study.toml` to name.
        self.given_file = self.path / "given.nc"
        self.pixels_file = self.path / PIXELS
        self.choice_file = self.path / "choice.json"
        self.scores_file = self.path / "scores.nc"
        self.report_file = self.path / "report.html"

    @cached_property
    def root(self) -> Path:
        """The folder that holds the inputs, the backbone and any first stage."""
        plan, above = self.earlier_plan(), self.path.resolve().parent.parent
        if plan is None:
            return self.path
        is_one_of_several = plan.finding is not None and RunFolder(above).is_run()
        if is_one_of_several or compat.inputs_were_misplaced(self.path, plan.first_format):
            return above
        return self.path

    @property
    def features_file(self) -> Path:
        return self.root / "features.npz"

    @property
    def table_file(self) -> Path:
        """The features that come beside images."""
        return self.root / "table.npz"

    @property
    def backbone_file(self) -> Path:
        return self.root / "backbone.safetensors"

    def ensemble(self, name: str, fold: int, experiment: str = "") -> Path:
        """Return the folder of a method's ensemble, or that of the first stage for `BASE`."""
        folder = (self.root if name == BASE else self.path) / "models"
        if experiment:
            folder = folder / "extra" / experiment
        return folder / name / f"fold-{fold}" if self.plan.folds else folder / name

    def held_out(self, method: str) -> Path:
        return self.path / f"{method}.nc"

    def validation(self, method: str) -> Path:
        return self.path / "validation" / f"{method}.nc"

    def table(self, name: str) -> Path:
        return self.path / f"{name}.csv"

    def evidence(self, name: str) -> Path:
        return self.path / "evidence" / f"{name}.nc"

    def finding_folders(self, names: list[str]) -> dict[str, "RunFolder"]:
        folders = {name: RunFolder(folder_of(self.path, names, name)) for name in names}
        return folders or {UNNAMED: self}

    @cached_property
    def findings(self) -> dict[str, "RunFolder"]:
        """Each finding's folder. That of a study's only finding is the run folder itself."""
        return self.finding_folders(self.plan.findings)

    @cached_property
    def grades(self) -> xr.Dataset:
        """The grades of a folder that has one finding, with their split or folds."""
        return as_answers(load_dataset(self.grades_file))

    def grades_by_finding(self) -> dict[str, xr.Dataset]:
        return {name: folder.grades for name, folder in self.findings.items()}

    def is_run(self) -> bool:
        try:
            return json.loads(self.settings_file.read_bytes()).get("kind") == _HEADER["kind"]
        except (OSError, ValueError, AttributeError):
            return False

    def reserves(self, path: Path) -> bool:
        """Say whether a study writes this path, which is the folder itself or inside it."""
        parts = path.relative_to(self.path).parts
        predictions = [self.held_out(method).name for method in method_names()]
        return not parts or parts[0] in (*_RESERVED_NAMES, *predictions)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock a folder that is new, empty or already a run, and refuse any other."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give `out` a new or empty folder.")
        if not self.is_run():
            self._require_empty()
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / _LOCK, f"working on the study in {self.path}"):
            self._forget_plan()  # Another process may have changed it until now.
            if not self.settings_file.exists():
                write_json(_HEADER, self.settings_file)
            remove_abandoned_files(self.path)
            yield

    def _require_empty(self) -> None:
        if (self.path / "models").is_dir() and self.grades_file.exists():
            raise damaged(self.settings_file, "it does not describe a run")
        for path in self.path.glob("*"):
            if not path.name.startswith((_LOCK, ".DS_Store")) and not path.name.endswith(TEMPORARY):
                raise InputError(
                    f"{self.path} holds files such as {path.name} and is not an ensunc run, so "
                    "nothing was written. Give `out` a new or empty folder."
                )

    def earlier_plan(self) -> StudyPlan | None:
        """Return the plan of a study that was prepared in this folder, if there is one."""
        return self.plan if self.is_run() and "data" in self._read_settings() else None

    def _read_settings(self) -> dict[str, object]:
        return read_json(self.settings_file, compat.RUN_FORMAT, {"kind": str})

    @cached_property
    def plan(self) -> StudyPlan:
        if not (existing(self.path) / self.settings_file.name).exists():
            raise InputError(
                f"{self.path} is not a run folder: it has no settings.json. Give the folder that "
                "a study wrote."
            )
        stored = self._read_settings()
        if "data" not in stored:
            raise InputError(
                f"The study in {self.path} was stopped before it was prepared. Run it again."
            )
        try:
            return StudyPlan.from_json(compat.upgrade_plan(stored))
        except (InputError, TypeError, KeyError) as error:
            raise damaged(self.settings_file, error) from error

    def write_plan(self, plan: StudyPlan) -> None:
        write_json(_HEADER | asdict(plan), self.settings_file)
        self._forget_plan()

    def _forget_plan(self) -> None:
        for cached in ("plan", "findings"):
            vars(self).pop(cached, None)

    def write_choice(self, choice: Choice) -> None:
        write_json({"format": compat.RUN_FORMAT} | asdict(choice), self.choice_file)

    def choice(self) -> Choice:
        """Read the study's choice. It is written last, so only a finished study has one."""
        plan = self.plan
        if not self.choice_file.exists():
            raise InputError(
                f"The study in {self.path} is not finished. Run it again, or run `ensunc gather`."
            )
        stored = read_json(self.choice_file, compat.RUN_FORMAT, {"scores": dict, "target": str})
        scores = stored["scores"]
        if "unread" not in scores or any(name not in plan.methods for name in scores.values()):
            raise damaged(self.choice_file, f"its scores are {scores}")
        if stored["target"] not in ("pairs", "overlap", plan.settings.measure):
            raise damaged(self.choice_file, f"its target is {stored['target']}")
        return Choice(stored["target"], stored["scores"])

    def mark_unfinished(self) -> None:
        for folder in (self, *self.findings.values()):
            folder.choice_file.unlink(missing_ok=True)

    def require_finished(self) -> None:
        self.choice()
