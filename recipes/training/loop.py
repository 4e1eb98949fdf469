"""Train each method's ensemble on a table of features, in a plain PyTorch loop.

Nothing here is hidden in ensunc but the losses, so change the network and the loop as you like.
The settings are in loop.toml.
"""

import copy
from argparse import Namespace

import numpy as np
import pandas as pd
import torch
from ensunc.recipes import read_config
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import ensunc


def build_network(inputs: int, outputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(inputs, width), nn.GELU()),
        *(nn.Linear(width, width), nn.GELU()),
        nn.Linear(width, outputs),
    )


def read_inputs(config: Namespace, cases: np.ndarray, train: list[int]) -> torch.Tensor:
    """Spread categories over columns, standardise by the training cases, and fill any blanks."""
    features = ensunc.read_features(config.features, case=config.table.get("case")).select(cases)
    print(f"Inputs: {features.describe()}.")
    table = pd.DataFrame(features.values, columns=features.columns)
    table = pd.get_dummies(table, columns=list(features.categories), dtype=float)
    spread = table.iloc[train].std()
    table = (table - table.iloc[train].mean()) / spread.where(spread > 0)
    return torch.tensor(table.fillna(0).to_numpy(np.float32))


def train_member(
    net: nn.Module, loss: nn.Module, train: Subset, validation: Subset, config: Namespace
) -> nn.Module:
    """Return the network with the weights of the epoch that had the lowest validation loss."""
    optimizer = torch.optim.AdamW(
        net.parameters(), config.learning_rate, weight_decay=config.weight_decay
    )
    best, best_loss, best_epoch = net, float("inf"), 0
    for epoch in range(config.epochs):
        net.train()
        for x, votes, weights in DataLoader(train, config.batch_size, shuffle=True):
            optimizer.zero_grad()
            loss(net(x.to(config.device)), votes, weights).backward()
            optimizer.step()
        net.eval()
        with torch.no_grad():
            validation_loss = sum(
                loss(net(x.to(config.device)), votes, weights).item() * len(x)
                for x, votes, weights in DataLoader(validation, config.batch_size)
            )
        if validation_loss < best_loss:
            best, best_loss, best_epoch = copy.deepcopy(net), validation_loss, epoch
        elif epoch - best_epoch >= config.patience:
            break
    return best


def main(argv: list[str] | None = None) -> None:
    config = read_config(__file__, argv)
    grades = ensunc.read_grades(config.grades, **config.table)
    grades = ensunc.split_cases(grades, seed=config.seed)  # A patient is never divided.
    losses = {
        "uvc": ensunc.nn.UVCLoss(grades),
        "dup": ensunc.nn.DUPLoss(grades),
        "panel": ensunc.nn.PanelLoss(grades, raters=config.panel_size),
    }
    train, validation, test = (
        np.flatnonzero(grades["split"] == part).tolist() for part in ("train", "validation", "test")
    )
    cases, votes = np.asarray(grades["case"]), torch.tensor(np.asarray(grades["votes"]))
    x = read_inputs(config, cases, train)
    # Without these weights the members would be nearly alike, and would seem too sure.
    weights = ensunc.nn.bootstrap_weights(grades, config.members, seed=config.seed)

    torch.manual_seed(config.seed)
    predictions = {}
    for method, loss in losses.items():
        nets = []
        for member in range(config.members):
            data = TensorDataset(x, votes, weights[member])
            net = build_network(x.shape[1], loss.outputs, config.width).to(config.device)
            nets.append(
                train_member(net, loss, Subset(data, train), Subset(data, validation), config)
            )
        predictions[method] = ensunc.from_models(nets, x[test], cases=cases[test], loss=loss)
        ensunc.save(predictions[method], config.out / f"{method}.nc")
        torch.save([net.state_dict() for net in nets], config.out / f"{method}-weights.pt")

    comparison = ensunc.compare(predictions, grades)
    ensunc.save(grades, config.out / "grades.nc")
    ensunc.write_table(comparison, config.out / "comparison.md")
    print(comparison.attrs["summary"], f"All the results are in {config.out}.", sep="\n")


if __name__ == "__main__":
    main()
