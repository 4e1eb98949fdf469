"""Train segmentation ensembles on several raters' masks, and write their maps for a viewer.

The settings are in masks.toml.
"""

from typing import cast

import xarray as xr
from ensunc.recipes import read_config

import ensunc


def main(argv: list[str] | None = None) -> None:
    config = read_config(__file__, argv)
    masks = ensunc.read_masks(config.masks, **config.table)
    masks_with_split = ensunc.split_cases(masks, seed=config.seed)  # A patient is never divided.
    images = ensunc.read_images(config.images, window=config.window)
    test_images = images.select(masks.ids[masks_with_split["split"].values == "test"])

    predictions = {}
    for method in config.methods:
        model = ensunc.Ensemble(
            method,
            members=config.members,
            network=config.network,
            patch_size=config.patch_size or None,
            epochs=config.epochs or None,
            seed=config.seed,
            device=config.device,
        )
        # If this is stopped, running it again carries on from the folder.
        model.fit(images, masks_with_split, folder=config.out / f"{method}-model")
        predictions[method] = model.predict(test_images)
        ensunc.save(predictions[method], config.out / f"{method}.nc")

    for method, ds in predictions.items():
        if method != "dup":  # It predicts one number for each case, and no map.
            ensunc.write_table(ensunc.quality(ds, masks), config.out / f"{method}-quality.md")
            epistemic = cast(xr.DataArray, ensunc.decompose(ds)["epistemic"])
            test_images.write(epistemic, config.out / f"{method}-epistemic")

    comparison = ensunc.compare(predictions, masks)
    ensunc.write_table(comparison, config.out / "comparison.md")
    ensunc.write_report(predictions, masks, images=test_images, out=config.out / "report.html")
    print(comparison.attrs["summary"], f"All the results are in {config.out}.", sep="\n")


if __name__ == "__main__":
    main()
