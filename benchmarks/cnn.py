"""Train a small convolutional network on CIFAR in PyTorch, as a yardstick for accuracy by time.

It has what makes such networks quick to train: a whitening first layer, batch norm, Nesterov
momentum on a triangular schedule, label smoothing, shifts and mirrors, an average over mirrors at
prediction, channels-last tensors and bfloat16. The last line printed is JSON.
"""

import argparse
import json
import time

import torch
import torch.nn.functional as F
from torch import nn

from learnpool import datasets

BATCH_SIZE, SHIFT = 256, 2


def whitening(images):
    """A frozen 2x2 convolution: the patches' scaled eigenvectors, with both signs."""
    patches = (
        images[:2000].unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12)
    )
    values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (vectors / (values + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
    layer = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.cat([filters, -filters]))
    return layer


def block(inputs, outputs, pool):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:inputs])
    pooling = [nn.MaxPool2d(2)] * pool
    return [convolution, *pooling, nn.BatchNorm2d(outputs, momentum=0.4), nn.ReLU(inplace=True)]


def network(images, width, n_classes):
    layers, inputs = [whitening(images), nn.ReLU()], 24
    for outputs in (width, 2 * width, 4 * width):
        layers += block(inputs, outputs, pool=True) + block(outputs, outputs, pool=False)
        inputs = outputs
    layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(inputs, n_classes, bias=False)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def train(model, images, labels, n_passes, rate, precision):
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.SGD(parameters, rate, momentum=0.85, weight_decay=1e-3, nesterov=True)
    n_steps = n_passes * (len(images) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(0.2 + 4 * step / n_steps, 1.25 * (1 - step / n_steps))
    )
    padded, flipped = F.pad(images, 4 * [SHIFT], "reflect"), torch.rand(len(images)) < 0.5
    for _ in range(n_passes):
        flipped = ~flipped
        for batch in torch.randperm(len(images)).split(BATCH_SIZE)[: n_steps // n_passes]:
            top, left = torch.randint(2 * SHIFT + 1, (2,))
            x = padded[batch, :, top : top + 32, left : left + 32]
            x = torch.where(flipped[batch, None, None, None], x.flip(3), x)
            with precision:
                scores = model(x.contiguous(memory_format=torch.channels_last))
            F.cross_entropy(scores.float() / 2, labels[batch], label_smoothing=0.1).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()


def main():
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["cifar10", "cifar100"])
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.6, help="chosen with --validate")
    parser.add_argument("--validate", action="store_true", help="score 10,000 training images")
    parser.add_argument("--float32", action="store_true", help="for processors without bfloat16")
    parser.add_argument("--data", help="the folder of CIFAR")
    args = parser.parse_args()
    torch.manual_seed(0)

    def load(subset):
        fetch = getattr(datasets, f"fetch_{args.dataset}")
        X, y = map(torch.as_tensor, fetch(subset=subset, data_home=args.data, return_X_y=True))
        order = torch.randperm(len(y))
        return (X[order].permute(0, 3, 1, 2) - 120.0) / 64, y[order]

    X, y = load("train")
    X_test, y_test = (X[-10_000:], y[-10_000:]) if args.validate else load("test")
    X, y = (X[:-10_000], y[:-10_000]) if args.validate else (X, y)
    model = network(X, args.width, int(y.max()) + 1)
    precision = torch.autocast("cpu", torch.bfloat16, enabled=not args.float32)
    train(model, X, y, args.passes, args.rate, precision)
    with torch.no_grad(), precision:
        scores = torch.cat([model.eval()(x) + model(x.flip(3)) for x in X_test.split(BATCH_SIZE)])
    accuracy = (scores.argmax(1) == y_test).float().mean().item()
    print(json.dumps({"accuracy": accuracy, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
