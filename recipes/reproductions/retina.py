"""Raghu et al., Tables 3 to 8 and Figures 2 and 5, on your own photographs and grades."""

import argparse
import warnings
from typing import Any, Final

import pandas as pd
import xarray as xr
from ensunc.recipes.reproductions import cohort, common, retina_figures

import ensunc

BASE = "Histogram-E2E"
VARIANTS = [
    BASE,
    "Histogram-PC",
    "Variance-E2E",
    "Variance-E2E-2H",
    "Variance-P",
    "Variance-PR",
    "Variance-PRC",
    "Variance-LR",
    "Variance-Raw",
    "Disagree-P",
    "Disagree-PC",
    "Disagree-LR",
    "Disagree-Soft",
    "Entropy-P",
]
ADJUDICATED = ("majority", "median", "majority_lowest", "median_lowest", "referable")
DISTANCES: Final = ("absolute", "wasserstein2", "binary")
Data = tuple[Any, xr.Dataset]


def flags() -> argparse.ArgumentParser:
    parser = common.parser("retina", __doc__, members=3)
    add = parser.add_argument
    add("--grades", help="a table of individual grades, with a column of patients")
    add("--images", nargs="+", help="the photographs, those of the adjudicated set included")
    add("--features", help="a table or NPZ file, in place of images")
    add("--adjudicated-set", help="a table of other cases: individual grades and `adjudicated`")
    add("--adjudicated", help="or: reference grades for the main table, as a column or a file")
    add("--simulate", action="store_true", help="simulate a cohort, or grades for --images")
    add("--layout", choices=("long", "wide", "counts"))
    add("--group", help="the column of patients")
    add("--classes", default="1,2,3,4,5", help="from lowest to highest, or 'unordered'")
    add("--cutoff", default="3", help="the first referable grade")
    add("--crop", default="fundus", choices=("fundus", "centre", "none"))
    add("--network", default="inception_v3")
    add("--weights", help="a local file, or 'none'")
    add("--image-size", type=int, default=587)
    add("--epochs", type=int, help="the most epochs of each variant")
    add("--batch-size", type=int, help="of the end-to-end variants (8)")
    add("--variants", default=",".join(VARIANTS), help="the variants to train")
    add("--repeats", type=int, default=5, help="subsamples for Figure 5; 0 leaves it out")
    return parser


def read(args: argparse.Namespace) -> tuple[Data, Data | None]:
    """The main set, and the adjudicated set if it is apart."""
    if args.simulate and not args.images:
        patients = (150, 60) if args.quick else (2000, 500)
        inputs, grades = cohort.cohort(patients[0], (1, 3), args.seed)
        return (inputs, grades.drop_vars("adjudicated")), cohort.cohort(
            patients[1], (10, 12), args.seed + 1
        )
    if not (args.grades or args.simulate) or bool(args.images) == bool(args.features):
        raise ensunc.InputError("Give --grades with --images or --features, or else --simulate.")
    if args.images:
        inputs = ensunc.read_images(args.images, crop=None if args.crop == "none" else args.crop)
    else:
        inputs = ensunc.read_features(args.features)
    if args.simulate:
        return (inputs, cohort.random_grades(inputs.ids, args.seed)), None
    scale = (
        {"ordered": False}
        if args.classes == "unordered"
        else {"classes": args.classes, "ordered": True}
    )
    options: dict[str, Any] = scale | {"layout": args.layout, "group": args.group}
    grades = common.dataset(
        ensunc.read_grades(args.grades, adjudicated=args.adjudicated, **options)
    )
    if not args.adjudicated_set:
        return (inputs, grades), None
    apart = common.dataset(ensunc.read_grades(args.adjudicated_set, **options))
    key = "group" if "group" in grades and "group" in apart else "case"
    if (both := grades[key].isin(apart[key].values)).any():
        print(f"{int(both.sum())} cases share a {key} with the adjudicated set and are left out.")
    return (inputs, grades.isel(case=~both.values)), (inputs, apart)


def train(args: argparse.Namespace, inputs: Any, grades: xr.Dataset) -> dict[str, ensunc.Ensemble]:
    settings = common.shared(args) | {"epochs": args.epochs}
    whole = settings | {"batch_size": args.batch_size}
    if not args.features:
        whole |= {"network": args.network, "weights": args.weights, "image_size": args.image_size}
    models: dict[str, ensunc.Ensemble] = {}
    names: list[Any] = [BASE, *args.variants.split(",")]
    for name in dict.fromkeys(names):
        if name.startswith("Variance") and "grade_value" not in grades:
            continue
        if "E2E" in name:
            models[name] = ensunc.Ensemble(name, **whole).fit(
                inputs, grades, folder=args.out / "models" / name
            )
        else:
            models[name] = ensunc.Ensemble(name, base=models[BASE], **settings).fit(inputs, grades)
    return models


def predict(
    models: dict[str, ensunc.Ensemble], data: Data, args: argparse.Namespace, part: str
) -> dict[str, xr.Dataset]:
    predicted = {
        name: common.dataset(model.predict(data[0].select(data[1].case)))
        for name, model in models.items()
    }
    for name, ds in predicted.items():
        ensunc.save(ds, args.out / part / f"{name}.nc")
    return predicted


def judged(
    scores: dict[str, Any], grades: xr.Dataset, target: Any, **options: Any
) -> list[common.Row]:
    try:
        table = ensunc.compare(scores, grades, target=target, **options)
    except ensunc.InputError as error:
        warnings.warn(f"{target} is left out. {error}", ensunc.EnsuncWarning, stacklevel=1)
        return []
    names = [name for name in table.score.values if name in scores or name == "raters"]
    return common.rows(table, names, target=target, disputed=table.attrs["disputed"])


def against_adjudicated(
    predicted: dict[str, xr.Dataset], grades: xr.Dataset, cutoff: str
) -> list[common.Row]:
    ordered = "grade_value" in grades
    scores = {
        name: ensunc.score(ds) for name, ds in predicted.items() if not name.startswith("Histogram")
    }
    for name in sorted(predicted.keys() - scores.keys()):
        scores[f"{name}-Disagree"] = ensunc.score(predicted[name], measure="disagree")
        if ordered:
            scores[f"{name}-Var"] = ensunc.score(predicted[name], measure="variance")
    rows = []
    for target in ADJUDICATED if ordered else ["majority"]:
        rows += judged(scores, grades, target, cutoff=cutoff if target == "referable" else None)
    for distance in DISTANCES if ordered else DISTANCES[-1:]:
        table = ensunc.rank(scores, grades, distance=distance)
        correlations = common.rows(table, scores, "spearman", target=distance)
        rows += [
            row | {"worth": worth}
            for row, worth in zip(correlations, table.worth.values, strict=True)
        ]
        rows += [
            {"target": distance, "score": f"{n} raters", "value": value}
            for n, value in table.subsample.to_series().iloc[1:6].items()
        ]
    return rows


def main(argv: list[str]) -> None:
    args = flags().parse_args(argv)
    if args.quick:
        args.simulate, args.network, args.weights = not args.grades, "test_resnet", "none"
        args.image_size, args.epochs, args.batch_size, args.repeats = 32, 2, 32, 1
    (inputs, grades), apart = read(args)
    grades = common.dataset(ensunc.split_cases(grades, seed=args.seed))
    test = grades.isel(case=grades.split.values == "test")
    models = train(args, inputs, grades)
    predicted = predict(models, (inputs, test), args, "test")
    measures = ["disagree", "entropy", *["variance"] * ("grade_value" in grades)]
    rows = [row for measure in measures for row in judged(predicted, test, measure)]
    if apart:
        rows += against_adjudicated(
            predict(models, apart, args, "adjudicated"), apart[1], args.cutoff
        )
    elif "adjudicated" in test:
        rows += against_adjudicated(predicted, test, args.cutoff)
    common.write_table(rows, args.out / "table.csv")
    if not args.features:
        retina_figures.examples(*(apart or (inputs, test))).savefig(args.out / "figure2.png")
    if args.repeats:
        settings = common.shared(args) | {"base": models[BASE], "epochs": args.epochs}
        curves = pd.DataFrame(
            retina_figures.learning_curves(inputs, grades, args.repeats, settings)
        )
        retina_figures.draw_curves(curves).savefig(args.out / "figure5.png")
        summary = curves.groupby(["varied", "amount", "score"])["auc"].agg(["mean", "min", "max"])
        common.write_table(summary.reset_index(), args.out / "figure5.csv")
