"""Train a small convolutional network on CIFAR in PyTorch, as a yardstick for accuracy by time.

It has what makes such networks quick to train: a whitening first layer, batch norm, Muon steps,
label smoothing, a shift for each image, mirrors in alternate passes, an average over mirrors at
prediction, channels-last tensors, and bfloat16 where that is faster. The schedule follows the
clock, so that a run ends on time. It is not compiled, because ``torch.compile`` makes its steps
slower on a CPU. The last line printed is JSON.
"""

import argparse
import json
import math
import time
import timeit
from collections.abc import Callable, Iterator
from functools import cache
from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnpool import datasets

BATCH_SIZE, SHIFT, LABEL_SMOOTHING = 250, 2, 0.2
MUON_RATE, MUON_MOMENTUM, ADAM_RATE = 0.14, 0.6, 0.02
N_VALIDATION = 10_000
# Multiples of 16 channels fill the vector registers.
WIDTHS, USUAL_WIDTH = (16, 32, 48, 64, 96, 128, 192), 32
# A wider network pays only with more passes: the widest is taken that gets width / 10 of them.
WIDTH_PER_PASS = 10


def whitening(images: Tensor) -> nn.Module:
    """A frozen 2x2 convolution: the patches' scaled eigenvectors, with both signs."""
    patches = images[:2000].unfold(1, 2, 1).unfold(2, 2, 1).reshape(-1, 12)
    values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (vectors / (values + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
    layer = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.cat([filters, -filters]))
    return layer


def block(inputs: int, outputs: int, pool: bool) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:inputs])
    norm = nn.BatchNorm2d(outputs, momentum=0.4)
    norm.weight.requires_grad_(False)
    return [convolution, *[nn.MaxPool2d(2)] * pool, norm, nn.ReLU(inplace=True)]


class Network(nn.Module):
    """From images (n, 32, 32, 3) to scores, through ``width``, 2 and 4 times as many channels."""

    def __init__(self, images: Tensor, width: int, n_classes: int, precision: torch.dtype) -> None:
        super().__init__()
        layers, inputs = [whitening(images), nn.ReLU(inplace=True)], 24
        for outputs in (width, 2 * width, 4 * width):
            layers += block(inputs, outputs, pool=True) + block(outputs, outputs, pool=False)
            inputs = outputs
        self.body = nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten())
        self.body.to(memory_format=torch.channels_last)
        self.head = nn.Linear(inputs, n_classes, bias=False)
        nn.init.zeros_(self.head.weight)
        self.width, self.precision = width, precision

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.precision == torch.bfloat16):
            features = self.body(images.permute(0, 3, 1, 2))
        return self.head(features.float()) * (8 / self.width)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by three rounds of Muon's Newton-Schulz polynomial."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, factor, matrix, beta=3.4445)
    return matrix


def stepper(model: Network) -> Callable[[Tensor, Tensor, float], None]:
    """Return a training step at a share of the full rates: Muon for filters, Adam for the rest."""
    trained = [p for p in model.parameters() if p.requires_grad]
    velocities = {p: torch.zeros(len(p), p[0].numel()) for p in trained if p.ndim == 4}
    adam = torch.optim.Adam([p for p in trained if p.ndim < 4], betas=(0.8, 0.99), fused=True)

    def step(images: Tensor, labels: Tensor, share: float) -> None:
        F.cross_entropy(model(images), labels, label_smoothing=LABEL_SMOOTHING).backward()
        adam.param_groups[0]["lr"] = share * ADAM_RATE
        adam.step()
        for filters, velocity in velocities.items():
            weights = filters.detach().permute(0, 2, 3, 1).view_as(velocity)
            gradient = filters.grad.permute(0, 2, 3, 1).reshape_as(velocity)
            velocity.mul_(MUON_MOMENTUM).add_(gradient)
            ahead = gradient.add(velocity, alpha=MUON_MOMENTUM).to(model.precision)
            weights.mul_(len(weights) ** 0.5 / weights.norm())
            weights.sub_(orthogonalised(ahead), alpha=share * MUON_RATE)
        model.zero_grad()

    return step


def batches(images: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield batches without end. Each image has its own shift, and is mirrored every other pass."""
    padded = F.pad(images.permute(0, 3, 1, 2), 4 * [SHIFT], "reflect").permute(0, 2, 3, 1)
    crops = padded.contiguous().unfold(1, 32, 1).unfold(2, 32, 1).permute(0, 1, 2, 4, 5, 3)
    mirrored = torch.rand(len(images)) < 0.5
    while True:
        mirrored = ~mirrored
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            top, left = torch.randint(2 * SHIFT + 1, (2, len(batch)))
            x = crops[batch, top, left]
            x[mirrored[batch]] = x[mirrored[batch]].flip(2)
            yield x, labels[batch]


@torch.no_grad()
def predict(model: Network, images: Tensor) -> Tensor:
    model.eval()
    return torch.cat([(model(x) + model(x.flip(2))).argmax(1) for x in images.split(BATCH_SIZE)])


def measure(model: Network, images: Tensor, labels: Tensor) -> tuple[float, float]:
    """Return the seconds that training on an image takes, and predicting one. Spoils the model."""
    step, x, y = stepper(model), images[:BATCH_SIZE], labels[:BATCH_SIZE]
    training = min(timeit.repeat(lambda: step(x, y, 1.0), number=1, repeat=3))
    predicting = min(timeit.repeat(lambda: predict(model, x), number=1, repeat=2))
    return training / BATCH_SIZE, predicting / BATCH_SIZE


def choose_precision(speed: Callable[[int, torch.dtype], tuple[float, float]]) -> torch.dtype:
    """Return bfloat16 where it is faster: oneDNN also offers it on processors that emulate it."""
    if (
        torch.backends.cpu.get_cpu_capability() == "AVX2"
        or not torch.backends.mkldnn.is_available()
        or not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        return torch.float32
    return min((torch.float32, torch.bfloat16), key=lambda each: speed(USUAL_WIDTH, each))


def train(
    model: Network, images: Tensor, labels: Tensor, n_passes: float | None, deadline: float
) -> float:
    """Train for ``n_passes``, or else until ``deadline``. Return the passes that were made."""
    step, start, n_seen = stepper(model), time.perf_counter(), 0
    for x, y in batches(images, labels):
        now = time.perf_counter()
        if n_passes:
            left = 1 - n_seen / (n_passes * len(images))
        else:
            left = (deadline - now) / (deadline - start) if now < deadline else 0
        if left <= 0:
            break
        step(x, y, left)
        n_seen += len(x)
    return n_seen / len(images)


def main() -> None:
    start = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["cifar10", "cifar100"])
    parser.add_argument("--seconds", type=float, help="the wall time, from loading to scoring")
    parser.add_argument("--passes", type=float, help="train this long, whatever the clock says")
    parser.add_argument("--width", type=int, help=f"chosen from --seconds, or else {USUAL_WIDTH}")
    parser.add_argument("--validate", action="store_true", help="score 10,000 training images")
    parser.add_argument("--data", help="the folder of CIFAR")
    args = parser.parse_args()
    if args.seconds is None and args.passes is None:
        parser.error("give --seconds or --passes")
    for name in ("seconds", "passes", "width"):
        if (value := getattr(args, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name} must be positive and finite, got {value}")
    deadline = start + (args.seconds or math.inf)
    torch.manual_seed(0)

    def load(subset: str) -> tuple[Tensor, Tensor]:
        fetch = getattr(datasets, f"fetch_{args.dataset}")
        X, y = map(torch.as_tensor, fetch(subset=subset, data_home=args.data, return_X_y=True))
        order = torch.randperm(len(y))
        return X[order].float().sub_(120).div_(64), y[order]

    X, y = load("train")
    X_test, y_test = (X[-N_VALIDATION:], y[-N_VALIDATION:]) if args.validate else load("test")
    X, y = (X[:-N_VALIDATION], y[:-N_VALIDATION]) if args.validate else (X, y)
    n_classes = int(y.max()) + 1

    @cache
    def speed(width: int, precision: torch.dtype) -> tuple[float, float]:
        return measure(Network(X, width, n_classes, precision), X, y)

    def affordable(width: int) -> bool:
        training, predicting = speed(width, precision)
        n_passes = args.passes or width / WIDTH_PER_PASS
        return n_passes * len(X) * training + len(X_test) * predicting < deadline - start

    precision = choose_precision(speed)
    width = args.width or (
        max([WIDTHS[0], *takewhile(affordable, WIDTHS[1:])]) if args.seconds else USUAL_WIDTH
    )
    scoring = len(X_test) * speed(width, precision)[1]
    torch.manual_seed(0)  # The number of trials above must not change the run.
    model = Network(X, width, n_classes, precision)
    n_passes = train(model, X, y, args.passes, deadline - scoring)
    if not n_passes:
        parser.error(f"--seconds {args.seconds:g} leaves no time to train")
    result = {
        "accuracy": int((predict(model, X_test) == y_test).sum()) / len(y_test),
        "seconds": time.perf_counter() - start,
        "width": width,
        "passes": n_passes,
        "precision": str(precision).removeprefix("torch."),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
