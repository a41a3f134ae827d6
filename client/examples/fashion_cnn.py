"""Trains a small convolutional network on Fashion-MNIST. Kill any of its workers, and it goes on:

    coordctl run -n 4 --private --on-failure replace -- python3 fashion_cnn.py

The images are those of Debian's package dataset-fashion-mnist (Zalando Research, MIT licence).
"""

import argparse
import gzip
import math
import signal
from pathlib import Path

import coordclient.torch
import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

BATCH_SIZE = 128
SIDE = 28
IMAGES_HEADER, LABELS_HEADER = 16, 8  # bytes


def load(directory: Path, part: str, rows: int | None) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    images = read("images-idx3", IMAGES_HEADER).view(-1, 1, SIDE, SIDE)[:rows]
    return TensorDataset(images / 255, read("labels-idx1", LABELS_HEADER)[:rows].long())


def make_model() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]

    head = nn.Flatten(), nn.Linear(32 * (SIDE // 4) ** 2, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*block(1, 16), *block(16, 32), *head)


def accuracy(group: coordclient.Group, model: nn.Module, test: TensorDataset) -> float:
    """Collective: each rank scores a share of the images."""
    images, labels = test[group.rank :: group.size]
    model.eval()
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH_SIZE)])
    return group.allreduce(int((guesses == labels).sum())) / len(test)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small convolutional network on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rows", type=int, help="use only the first ROWS images")
    parser.add_argument("--save", type=Path, help="write the model here after each epoch")
    options = parser.parse_args()

    train, test = load(options.data, "train", options.rows), load(options.data, "t10k", options.rows)
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = options.epochs * math.ceil(len(train) / BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.005, total_steps=steps)

    with coordclient.join() as group:
        signal.signal(signal.SIGTERM, group.retire)
        job = coordclient.torch.Elastic(group, model, optimizer, extras=[scheduler])

        def after_epoch() -> None:
            score = accuracy(group, model, test)
            if group.rank == 0:
                print(f"epoch {job.epoch}: loss {job.loss:.3f}, accuracy {score:.4f}", flush=True)
                if options.save:
                    torch.save(model.state_dict(), options.save)

        for images, labels in job.batches(train, BATCH_SIZE, epochs=options.epochs, seed=1, after_epoch=after_epoch):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            job.step(loss, clip=1.0)
            scheduler.step()


if __name__ == "__main__":
    main()
