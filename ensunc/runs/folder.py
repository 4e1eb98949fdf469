"""The run folder: what lies where, and who may write to it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

import xarray as xr

from ensunc.data.findings import folder_of, is_tree
from ensunc.data.netcdf import load
from ensunc.errors import InputError
from ensunc.grades.votes import as_grades
from ensunc.hints import PathLike
from ensunc.inputs.images.pixel_cache import PIXELS
from ensunc.objectives import method_names
from ensunc.runs.plan import FORMAT, STORED_TYPES, StudyPlan
from ensunc.storage.files import damaged, existing
from ensunc.storage.manifests import read_json, write_json
from ensunc.storage.writing import TEMPORARY, locked, sweep

_MARK = {"format": FORMAT, "kind": "ensunc run"}
_LOCK = ".study.lock"
# A config's keys whose values are paths, or may be. They are relative to the file.
PATHS = ("grades", "images", "features", "out")
MAYBE_PATHS = ("adjudicated", "weights", "network")
# What was given from Python, and no file can hold.
NEEDS_PYTHON = "needs-python"
_WRITTEN = (
    *("settings.json", "study.toml", "choice.json", "grades.nc", "given.nc", "report.html"),
    *("features.npz", "table.npz", "backbone.safetensors", PIXELS),
    *("cases.csv", "comparison.csv", "quality.csv", "history.csv", "curve.csv", "withheld.csv"),
    *("models", "validation", "evidence", "findings"),
)


@dataclass(frozen=True)
class Choice:
    """The study's leading target, and its score for cases that are "unread" or "read"."""

    target: str
    scores: dict[str, str]

    def method(self, read: bool) -> str:
        return self.scores.get("read" if read else "unread", self.scores["unread"])


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        # A finding's own study takes its inputs and any trunk from the study of all findings.
        above = self.path.resolve().parent
        is_part = above.name == "findings" and (above.parent / "settings.json").exists()
        self.shared = above.parent if is_part else self.path
        self.settings_file = self.path / "settings.json"
        self.config_file = self.path / "study.toml"
        self.grades_file = self.path / "grades.nc"
        self.given_file = self.path / "given.nc"
        self.features_file = self.shared / "features.npz"
        self.table_file = self.shared / "table.npz"
        self.backbone_file = self.shared / "backbone.safetensors"
        self.pixels_file = self.shared / PIXELS
        self.choice_file = self.path / "choice.json"
        self.models = self.path / "models"
        self.history_file = self.path / "history.csv"
        self.evidence = self.path / "evidence"
        self.report_file = self.path / "report.html"

    def model(self, method: str, fold: int, arm: str = "") -> Path:
        models = self.shared / "models" if method == "base" else self.models
        place = models / "extra" / arm if arm else models
        return place / method / (f"fold-{fold}" if self.plan.folds else "")

    def of_finding(self, finding: str, names: Sequence[str] = ()) -> "RunFolder":
        return RunFolder(folder_of(self.path, names or self.plan.findings, finding))

    @cached_property
    def findings(self) -> dict[str, "RunFolder"]:
        """Each finding's own study, if there are several."""
        return {name: self.of_finding(name) for name in self.plan.findings}

    def held_out(self, method: str) -> Path:
        return self.path / f"{method}.nc"

    def validation(self, method: str) -> Path:
        return self.path / "validation" / f"{method}.nc"

    def is_run(self) -> bool:
        try:
            return json.loads(self.settings_file.read_bytes()).get("kind") == _MARK["kind"]
        except (OSError, ValueError, AttributeError):
            return False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Sole use of a folder that is new, empty or already a run."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a new or empty folder.")
        inside = [
            p
            for p in self.path.glob("*")
            if not p.name.startswith((_LOCK, ".DS_Store")) and not p.name.endswith(TEMPORARY)
        ]
        if self.models.is_dir() and self.grades_file.exists() and not self.is_run():
            raise damaged(self.settings_file, "it does not describe a run")
        if inside and not self.is_run():
            raise InputError(
                f"{self.path} holds files such as {inside[0].name} and is not an ensunc run, so "
                "nothing was written. Give --out a new or empty folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / _LOCK, f"working on the study in {self.path}"):
            self.__dict__.pop("plan", None)  # Another process may have changed it until now.
            if not self.settings_file.exists():
                write_json(_MARK, self.settings_file)
            sweep(self.path)
            yield

    def earlier_plan(self) -> StudyPlan | None:
        """That of a study which this folder already holds."""
        return self.plan if self.is_run() and self.is_prepared() else None

    def holds(self, path: Path) -> bool:
        """Whether the study writes this path, or something in it, itself."""
        first = path.relative_to(self.path).parts[:1]
        results = [self.held_out(method).name for method in method_names()]
        return not first or first[0] in (*_WRITTEN, *results)

    def is_prepared(self) -> bool:
        return "data" in read_json(self.settings_file, FORMAT, {"kind": str})

    def write_plan(self, plan: StudyPlan) -> None:
        write_json(_MARK | plan.as_json(), self.settings_file)
        self.__dict__.pop("plan", None)

    @cached_property
    def plan(self) -> StudyPlan:
        if not (existing(self.path) / self.settings_file.name).exists():
            raise InputError(
                f"{self.path} is not a run folder: it has no settings.json. Give the --out of a "
                "study."
            )
        if not self.is_prepared():
            raise InputError(
                f"The study in {self.path} was stopped before it was prepared. Run it again."
            )
        stored = read_json(self.settings_file, FORMAT, STORED_TYPES)
        keys = [field.name for field in fields(StudyPlan) if field.name in stored]
        try:
            return StudyPlan(**{key: stored[key] for key in keys})
        except (InputError, TypeError) as error:
            raise damaged(self.settings_file, error) from error

    @cached_property
    def grades(self) -> xr.Dataset:
        """A tree, for several findings."""
        stored = load(self.grades_file)
        return stored if is_tree(stored) else as_grades(stored)

    def write_choice(self, choice: Choice) -> None:
        write_json({"format": self.plan.format} | asdict(choice), self.choice_file)

    def choice(self) -> Choice:
        """Only a finished study has one."""
        if self.plan and not self.choice_file.exists():
            raise InputError(
                f"The study in {self.path} is not finished. Run it again, or run `ensunc gather`."
            )
        stored = read_json(self.choice_file, FORMAT, {"scores": dict, "target": str})
        scores = stored["scores"]
        if "unread" not in scores or any(name not in self.plan.methods for name in scores.values()):
            raise damaged(self.choice_file, f"its scores are {scores}")
        if stored["target"] not in ("pairs", self.plan.measure):
            raise damaged(self.choice_file, f"its target is {stored['target']}")
        return Choice(stored["target"], stored["scores"])

    def results(self) -> dict[str, xr.Dataset]:
        self.choice()
        return {method: load(self.held_out(method)) for method in self.plan.methods}
