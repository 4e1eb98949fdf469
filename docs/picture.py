"""The README's picture, from the `amibr` and `cifar10n` studies: python picture.py RUNS DATA"""

import sys
from pathlib import Path

from matplotlib import pyplot

import ensunc

runs, data = map(Path, sys.argv[1:])
figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4.4), layout="constrained")

study = ensunc.Study(runs / "amibr-0")
ensunc.plot.budget({"panel": study.results["panel"]}, study.grades, target="second", ax=left)
left.set_title("Pathologists (AMi-Br): who will dispute the first grade?", pad=84, size=11)

study = ensunc.Study(runs / "cifar10n-0")
grades = ensunc.read_grades(data / "cifar10n/grades.csv", adjudicated=data / "cifar10n/cases.csv")
played = ensunc.replay(study.results["panel"], grades.assign(split=study.grades.split))
ensunc.plot.replay(played, ax=right)
right.set_title("Crowd workers (CIFAR-10N): where do readings help?", pad=84, size=11)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
