"""The files that `ensunc audit` writes: a sheet for the adjudicator, and the audited labels."""

from pathlib import Path

import pandas as pd
import xarray as xr

import ensunc
from ensunc.cli.arguments import Args, take
from ensunc.cli.output import write_as_csv
from ensunc.data.findings import UNNAMED
from ensunc.errors import InputError
from ensunc.evaluate.audit_tables import SAMPLE_SIZE, read_labels, read_sample


def write_audit_sample(args: Args) -> None:
    labels, out = args["labels"], args.get("out")
    if out is None:
        raise InputError("Give `out` a file for a new sample, or `sample` one that is filled in.")
    sample = ensunc.draw_audit(labels, **take(args, ["budget", "seed"]))
    sample["adjudicated"] = _earlier_answers(sample, args) if "sample" in args else ""
    sample[SAMPLE_SIZE] = sample["case"].nunique()  # So that deleted rows are noticed.
    if Path(out).expanduser().is_file():  # It may hold hours of an adjudicator's work.
        raise InputError(f"{out} exists, and any grades in it would be lost. Give another `out`.")
    write_as_csv(sample, out)
    to_grade = sample["case"][sample["adjudicated"] == ""].nunique()
    print(
        f"Wrote {sample['case'].nunique():,} cases to {out}, of which {to_grade:,} need a grade. "
        "Have an adjudicator who has not seen the labels fill in its column adjudicated. Then run: "
        f"ensunc audit {labels} --sample {out}"
    )


def _earlier_answers(sample: pd.DataFrame, args: Args) -> list[str]:
    findings = read_labels(args["labels"])
    answers: dict[tuple[str, object], str] = {}
    for name, earlier in read_sample(args["sample"], findings).items():
        cases = findings[name]["case"].values[earlier["row"]]
        answers |= {
            (name, case): grade for case, grade in zip(cases, earlier["adjudicated"], strict=True)
        }
    names = sample["finding"] if "finding" in sample else [UNNAMED] * len(sample)
    keys = list(zip(names, sample["case"], strict=True))
    if answers.keys() - set(keys):
        raise InputError(
            "The new sample would lack some cases of the earlier one. Give the same labels and "
            "`seed` as then, and a `budget` that counts the earlier cases too."
        )
    return [answers.get(key, "") for key in keys]


def audited_labels_table(audit: xr.Dataset) -> pd.DataFrame:
    return audit[["label", "confidence", "adjudicated"]].to_dataframe().reset_index()
