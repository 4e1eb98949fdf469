"""The commands about further readings and final labels: refer, consensus and replay."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

import ensunc
from ensunc.cli.arguments import (
    Args,
    as_in_the_run,
    check_outputs,
    finding_flags,
    print_device,
    read_inputs,
    read_scores,
    row_flags,
    take,
)
from ensunc.cli.output import Result, is_netcdf, print_each, write_referrals, write_result
from ensunc.cli.topics import OPENING, PREDICTIONS, TABLE
from ensunc.cli.worklists import worklist_files, write_worklists
from ensunc.config.table import GradeTable
from ensunc.data.findings import UNNAMED, as_result, datasets_of, select_findings
from ensunc.data.netcdf import load_dataset
from ensunc.errors import InputError
from ensunc.grades.votes import case_columns_of, holds_masks
from ensunc.runs.folder import RunFolder
from ensunc.storage.files import existing
from ensunc.tables.read import conditions
from ensunc.wording.names import joined
from ensunc.wording.replay import error_table

_ONLY_FOR_A_RUN = ["images", "features", "method", "device", "network", "case_level"]


@dataclass(frozen=True)
class _Source:
    """A run folder or a file of predictions, or neither, with the flags for reading tables."""

    path: Path | None
    run: RunFolder | None
    table_flags: Args
    prediction_flags: Args

    @classmethod
    def of(cls, args: Args) -> "_Source":
        check_outputs(args)
        source = args.pop("source", None)
        path = existing(source) if source else None
        run = RunFolder(path) if path and path.is_dir() else None
        if run:
            run.require_finished()
        if unused := take(args, ["validation"] if run else _ONLY_FOR_A_RUN):
            source_kind = "a file" if run else "a run folder"
            raise InputError(f"`{next(iter(unused))}` is for {source_kind}. Leave it out.")
        return cls(path, run, take(args, TABLE), take(args, PREDICTIONS))

    def grades(self, args: Args) -> Result | None:
        if "grades" not in args:
            return None
        flags = as_in_the_run(self.run, self.table_flags) if self.run else self.table_flags
        table = GradeTable(args.pop("grades"), flags)
        return table.masks if self.run and self.run.plan.settings.on_masks else table.grades

    def predictions(self, path: Path | None) -> Result | None:
        if path is None:
            return None
        classes = {"classes": self.table_flags["classes"]} if "classes" in self.table_flags else {}
        return read_scores(
            path,
            self.prediction_flags
            | row_flags(self.table_flags)
            | finding_flags(self.table_flags)
            | classes,
        )

    def study(self, args: Args) -> "ensunc.Study":
        """Open the run, and read any inputs that `args` name."""
        assert self.run is not None
        if args.keys() & {"images", "features"}:
            print_device(args)
        read_inputs(args, row_flags(self.table_flags))
        column = next(iter(self.run.grades_by_finding().values())).attrs.get("finding_column")
        if column and column in conditions(self.table_flags.get("where")):
            raise InputError(
                f"To count only some findings, give --findings, not --where {column}=."
            )
        return ensunc.Study(self.run.path, **take(args, OPENING))


def refer(args: Args) -> None:
    source, out = _Source.of(args), args.pop("out")
    readers = args.pop("readers", None)
    files = worklist_files(readers, args.pop("worklists", None))
    given = source.grades(args)
    if source.run:
        referrals = source.study(args).refer(
            given=given, findings=source.table_flags.get("findings"), **args
        )
    else:
        validation = source.predictions(args.pop("validation", None))
        referrals = ensunc.refer(
            source.predictions(source.path), given=given, validation=validation, **args
        )
    write_referrals(referrals, out)
    by = f", by {_methods(referrals.attrs['method'])}" if source.run else ""
    referred = referrals.refer.sum()
    print(f"Refer {referred:,} of the {len(referrals):,} cases{by}. The list is in {out}.")
    if "tolerance" in referrals.attrs:
        print(f"A score is the chance of a difference above {referrals.attrs['tolerance']:.4g}.")
    if "doubtful" in referrals and referrals.doubtful.any():
        print(
            f"The model is unusually unsure of {referrals.doubtful.sum():,} of the cases. They are "
            "marked in the column doubtful, since their scores are less reliable."
        )
    if "promise" in referrals.attrs:
        print(referrals.attrs["promise"])
    if files:
        known = [given] if given is not None else []
        findings = list(datasets_of(given)) if given is not None else [UNNAMED]
        if source.run:
            known.append(as_result(source.run.grades_by_finding()))
            findings = list(source.run.findings)
        column = "path" if any(map(holds_masks, known)) else "grade"
        table = ensunc.worklists(referrals, readers, given=known)
        write_worklists(table, files, [name or column for name in findings])


def _methods(names: str) -> str:
    return joined([f"the method {name}" for name in names.split(", ")])


def consensus(args: Args) -> None:
    source, out, suspects = _Source.of(args), args.pop("out"), args.pop("suspects", None)
    grades = source.grades(args)
    assert grades is not None
    args.setdefault("use_adjudicated", "adjudicated" in source.table_flags)
    if source.run:
        labels = source.study(args).consensus(grades, **args)
    else:
        labels = ensunc.consensus(grades, source.predictions(source.path), **args)
    if holds_masks(grades) and (suspects or not is_netcdf(out)):
        raise InputError("Masks do not fit in a table. End `out` in .nc, and leave `suspects` out.")
    print_each(labels, lambda each: [each.attrs["summary"]])
    write_result(labels, _label_table, out)
    write_result(labels, _suspect_table, suspects)
    are_values = all("value" in each for each in datasets_of(labels).values())
    print(f"The {'values' if are_values else 'labels'} are in {out}.")


def _label_table(labels: xr.Dataset) -> pd.DataFrame:
    if "value" in labels:
        return labels[case_columns_of(labels)].to_dataframe().reset_index()
    table = labels[["label", "confidence", "readings", "model_voted"]].to_dataframe()
    table = table.join(labels["posterior"].to_pandas().add_prefix("posterior_"))
    further = {name: labels[name].values for name in ("group", "is_adjudicated") if name in labels}
    return table.assign(**further).reset_index()


def _suspect_table(labels: xr.Dataset) -> pd.DataFrame:
    names = [str(name) for name in labels.data_vars if str(name).startswith("suspect_")]
    table = pd.DataFrame({name.removeprefix("suspect_"): labels[name].values for name in names})
    if "value" in labels:
        return table
    label = labels["label"].sel(case=labels["suspect_case"].values).values
    return table.drop(columns="cause").assign(label=label, cause=table["cause"])


def replay(args: Args) -> None:
    source, out = _Source.of(args), args.pop("out", None)
    grades = source.grades(args)
    ds: Result | None
    if run := source.run:
        folders = select_findings(
            run.findings, source.table_flags.get("findings") if run.plan.findings else None
        )
        paths = {
            name: each.held_out(each.choice().method(read=True)) for name, each in folders.items()
        }
        ds = as_result({name: load_dataset(path) for name, path in paths.items()})
        grades = as_result(run.grades_by_finding()) if grades is None else grades
    else:
        ds = source.predictions(source.path)
    assert ds is not None
    played = ensunc.replay(ds, grades, **args)
    print_each(played, _replay_lines)
    write_result(played, lambda each: each.to_dataframe().reset_index(), out)


def _replay_lines(played: xr.Dataset) -> list[str]:
    return [
        f"The share of wrong labels among {played.attrs['cases']:,} test cases, for each strategy:",
        error_table(played).rename_axis(index=None, columns="Readings per case").to_string(),
        played.attrs["summary"],
        played.attrs["training"],
    ]


def validate(args: Args) -> None:
    args["source"] = args.pop("run")
    if not existing(args["source"]).is_dir():
        raise InputError(f"{args['source']} is a file. Give the folder that a study wrote.")
    out = args.pop("out")
    source = _Source.of(args)
    grades = source.grades(args)
    assert grades is not None
    source.study(args).validate(grades, out, **args)
