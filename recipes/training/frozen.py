"""Train small heads on a frozen image backbone.

Each image passes through the backbone once, and each method's ensemble then trains in seconds.
The settings are in frozen.toml.
"""

from ensunc.recipes import read_config

import ensunc


def main(argv: list[str] | None = None) -> None:
    config = read_config(__file__, argv)
    grades = ensunc.read_grades(config.grades, **config.table)
    grades = ensunc.split_cases(grades, seed=config.seed)  # A patient is never divided.

    features = ensunc.embed(
        config.images,
        config.out / "features.npz",
        network=config.network,
        weights=config.weights,
        image_size=config.image_size,
        crop=config.crop,
        window=config.window,
        device=config.device,
    )

    predictions = {}
    for method in config.methods:
        model = ensunc.Ensemble(
            method, members=config.members, seed=config.seed, device=config.device
        )
        model.fit(features, grades)
        model.save(config.out / f"{method}-model")
        # The cases of training are marked in the predictions, so that compare leaves them out.
        predictions[method] = model.predict(features)
        ensunc.save(predictions[method], config.out / f"{method}.nc")

    comparison = ensunc.compare(predictions, grades)
    ensunc.save(grades, config.out / "grades.nc")
    ensunc.write_table(comparison, config.out / "comparison.md")
    print(comparison.attrs["summary"], f"All the results are in {config.out}.", sep="\n")


if __name__ == "__main__":
    main()
