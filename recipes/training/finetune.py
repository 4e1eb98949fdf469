"""Fine-tune an image network end to end for DUP and UVC, with torchvision's transforms.

On one GPU, run it as it is. If it is stopped, the same command carries on. The settings are in
finetune.toml. As a Slurm job array, each job trains one member:

    python finetune.py --step prepare
    job=$(sbatch --parsable --gres gpu:1 --array 0-4 \
        --wrap 'python finetune.py --step train --member $SLURM_ARRAY_TASK_ID')
    sbatch --gres gpu:1 --dependency "afterany:${job%%;*}" --wrap 'python finetune.py --step gather'
"""

from dataclasses import dataclass
from typing import Any

import torch
from ensunc.recipes import read_config
from torch.optim.lr_scheduler import OneCycleLR
from torchvision.transforms import v2

import ensunc

# Choose only changes that would not alter a rater's grade. Blur, for one, causes disagreement.
TRANSFORM = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.RandomAffine(degrees=0, translate=(0.06, 0.06)),
        v2.ColorJitter(brightness=0.1, contrast=0.1),
    ]
)


@dataclass(frozen=True)
class EachImage:
    """Given a whole batch, a transform would change all its images in the same way."""

    transform: v2.Transform

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.stack([self.transform(image) for image in batch])


def main(argv: list[str] | None = None) -> None:
    config = read_config(__file__, argv)

    def optimizer(parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, lr=config.learning_rate)

    def schedule(optimizer: torch.optim.Optimizer, steps: int) -> OneCycleLR:
        return OneCycleLR(optimizer, config.learning_rate, total_steps=steps)

    # Code is never stored in a run folder, so every step is given it again.
    code: dict[str, Any] = {
        "augment": EachImage(TRANSFORM),
        "optimizer": optimizer,
        "schedule": schedule,
    }
    if config.step == "train":
        member = None if config.member is None else int(config.member)
        ensunc.Study(config.out, device=config.device, **code).train(member)
    elif config.step == "gather":
        ensunc.Study(config.out, device=config.device, **code).gather()
    elif config.step in ("all", "prepare"):
        ensunc.run_study(
            ensunc.read_grades(config.grades, **config.table),
            config.out,
            images=config.images,
            crop=config.crop,
            finetune=True,
            network=config.network,
            weights=config.weights,
            image_size=config.image_size,
            methods=config.methods,
            members=config.members,
            folds=config.folds,
            epochs=config.epochs,
            patience=config.epochs,  # The schedule is to run to its end. The best epoch is kept.
            batch_size=config.batch_size,
            seed=config.seed,
            device=config.device,
            prepare_only=config.step == "prepare",
            **code,
        )
    else:
        raise ensunc.InputError(f"The step is {config.step}. Use all, prepare, train or gather.")


if __name__ == "__main__":
    main()
