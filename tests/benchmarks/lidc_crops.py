"""LIDC's crops as NIfTI volumes with a table of grades, and each crop's depth as a table."""

import io
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    (out / "volumes").mkdir(parents=True, exist_ok=True)
    cases = pd.read_csv(source / "cases.csv")
    with zipfile.ZipFile(source / "images.zip") as archive:
        for case in cases.itertuples():
            slices = np.asarray(Image.open(io.BytesIO(archive.read(f"{case.case}.jpg"))))
            affine = np.diag([-case.pixel_spacing, -case.pixel_spacing, case.slice_thickness, 1])
            volume = nibabel.Nifti1Image(slices.reshape(-1, 64, 64).T, affine)
            volume.to_filename(out / f"volumes/{case.case}.nii.gz")
    # The table's rater is a slot and no person, so it is left out.
    grades = pd.read_csv(source / "grades.csv").drop(columns="rater")
    grades.merge(cases[["case", "patient"]]).to_csv(out / "grades.csv", index=False)
    cases[["case", "n_slices"]].to_csv(out / "depth.csv", index=False)
