"""A simulated clinic: patients with lesions, and readers who each have their own bias."""

import numpy as np
import pandas as pd

GRADES = ("benign", "suspicious", "malignant")
_PATIENTS, _READINGS = 1800, 3
# How much higher than the others each reader grades, and how much each wavers.
_BIAS = np.array([-0.2, -0.1, -0.05, 0.0, 0.0, 0.05, 0.1, 0.25])
_WAVER = np.array([0.8, 1.0, 1.2, 0.7, 1.5, 0.9, 1.0, 1.1])
_CUTS = (0.7, 1.9)


def clinic(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Tables of grades, of features and of true grades. About a fifth of the lesions are disputed.

    Readers differ near the borders between grades, and more on noisy scans. They also know each
    patient's history, which the features do not hold.
    """
    rng = np.random.default_rng(seed)
    patient = np.arange(_PATIENTS).repeat(rng.choice([1, 2, 3], _PATIENTS, p=[0.5, 0.3, 0.2]))
    lesions = len(patient)
    age, history = rng.normal(size=(2, _PATIENTS))[:, patient]
    size, margin, density, noise = rng.normal(size=(4, lesions))
    site = rng.choice(["north", "south", "mobile"], _PATIENTS, p=[0.5, 0.35, 0.15])[patient]
    noise += 1.2 * (site == "mobile")
    severity = 0.9 * size + 0.7 * margin + 0.3 * age + 0.3 * size * density + 0.35 * history

    lesion = np.arange(lesions).repeat(_READINGS)
    reader = rng.random((lesions, len(_BIAS))).argsort(1)[:, :_READINGS].ravel()
    waver = 0.2 * _WAVER[reader] * np.exp(0.5 * noise[lesion])
    seen = severity[lesion] + _BIAS[reader] + waver * rng.normal(size=len(lesion))
    ids = np.array([f"lesion{number:04d}" for number in range(lesions)])
    grades = {
        "case": ids[lesion],
        "patient": [f"patient{number:04d}" for number in patient[lesion]],
        "site": site[lesion],
        "rater": [f"simulated{number + 1}" for number in reader],
        "grade": np.array(GRADES)[np.digitize(seen, _CUTS)],
    }
    features = {
        "case": ids,
        "diameter_mm": 9 * np.exp(0.45 * size),
        "irregularity": margin,
        "density": density,
        "scan_noise": noise,
        "age": np.round(62 + 9 * age),
    }
    reference = {"case": ids, "adjudicated": np.array(GRADES)[np.digitize(severity, _CUTS)]}
    return pd.DataFrame(grades), pd.DataFrame(features).round(3), pd.DataFrame(reference)
