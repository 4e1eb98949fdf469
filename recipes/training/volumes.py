"""Train a 3-D MONAI network on scans in Lightning, with a loss from ensunc.nn.

It needs the extra `lightning`, and for DICOM or NIfTI the extra `medical`. The settings are in
volumes.toml.
"""

from argparse import Namespace

import lightning
import numpy as np
import torch
from ensunc.recipes import read_config
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from monai import transforms
from monai.data import DataLoader, Dataset
from monai.networks.nets import DenseNet
from monai.utils import convert_to_tensor

import ensunc


class Member(lightning.LightningModule):
    def __init__(self, name: str, loss: torch.nn.Module, outputs: int, config: Namespace) -> None:
        super().__init__()
        self.name, self.loss, self.config = name, loss, config
        self.net = DenseNet(3, 1, outputs, init_features=16, growth_rate=8, block_config=(2, 2, 2))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.net(image)

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.loss(self(batch["image"]), batch["votes"], batch["weight"])

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        self.log("validation_loss", self.training_step(batch), batch_size=len(batch["votes"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.config.learning_rate)


def read_volumes(config: Namespace, cases: np.ndarray) -> list[torch.Tensor]:
    """Return each case as (1, depth, size, size), cut or padded around its middle slice."""
    scans = ensunc.read_images(config.images, window=config.window).select(cases)
    fit = transforms.ResizeWithPadOrCrop((config.depth, config.size, config.size))
    volumes = []
    for row in range(len(cases)):
        grey = scans.read([row], config.size).mean(-1).reshape(1, -1, config.size, config.size)
        volumes.append(convert_to_tensor(fit(torch.tensor(grey))))
    return volumes


def train_member(member: Member, train: list[dict], validation: list[dict], seed: int) -> Member:
    """Return the member with the weights of the epoch that had the lowest validation loss."""
    config = member.config
    # Only the training cases are flipped. Drop any axis whose direction matters to the raters.
    flips = [transforms.RandFlipd("image", prob=0.5, spatial_axis=axis) for axis in range(3)]
    augmented = Dataset(train, transforms.Compose(flips).set_random_state(seed))
    best = ModelCheckpoint(config.out / "checkpoints", member.name, monitor="validation_loss")
    trainer = lightning.Trainer(
        accelerator=config.accelerator,
        devices=1,
        max_epochs=config.epochs,
        callbacks=[best, EarlyStopping("validation_loss", patience=config.patience)],
        logger=False,
        enable_model_summary=False,
    )
    trainer.fit(
        member,
        DataLoader(
            augmented, config.workers, batch_size=config.batch_size, shuffle=True, drop_last=True
        ),
        DataLoader(Dataset(validation), batch_size=config.batch_size),
    )
    member.load_state_dict(torch.load(best.best_model_path, weights_only=True)["state_dict"])
    return member.to(trainer.strategy.root_device)


def main(argv: list[str] | None = None) -> None:
    config = read_config(__file__, argv)
    grades = ensunc.read_grades(config.grades, **config.table)
    grades = ensunc.split_cases(grades, seed=config.seed)  # A patient is never divided.
    losses = {
        "uvc": ensunc.nn.UVCLoss(grades),
        "dup": ensunc.nn.DUPLoss(grades),
        "panel": ensunc.nn.PanelLoss(grades, raters=config.panel_size),
    }
    cases, votes, split = (np.asarray(grades[name]) for name in ("case", "votes", "split"))
    volumes = read_volumes(config, cases)
    # Without these weights the members would be nearly alike, and would seem too sure.
    weights = ensunc.nn.bootstrap_weights(grades, config.members, seed=config.seed)

    def items(part: str, member: int) -> list[dict]:
        return [
            {"image": volumes[i], "case": cases[i], "votes": votes[i], "weight": weights[member, i]}
            for i in np.flatnonzero(split == part)
        ]

    predictions = {}
    for method, loss in losses.items():
        members = []
        for k in range(config.members):
            seed = lightning.seed_everything(config.seed * config.members + k, verbose=False)
            member = Member(f"{method}-{k}", loss, loss.outputs, config)
            members.append(train_member(member, items("train", k), items("validation", k), seed))
        predictions[method] = ensunc.from_models(members, items("test", 0), loss=loss)
        ensunc.save(predictions[method], config.out / f"{method}.nc")

    comparison = ensunc.compare(predictions, grades)
    ensunc.save(grades, config.out / "grades.nc")
    ensunc.write_table(comparison, config.out / "comparison.md")
    print(comparison.attrs["summary"], f"All the results are in {config.out}.", sep="\n")


if __name__ == "__main__":
    main()
