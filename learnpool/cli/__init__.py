"""The ``learnpool`` command. Heavy imports wait until a command runs, so that help is instant."""

import logging
import os
import sys
import time
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from learnpool import __version__
from learnpool.cli.allocator import keep_freed_blocks
from learnpool.cli.outputs import (
    RUN_FILES,
    model_files,
    predictions_path,
    printable,
    report_path,
    run_folder,
    staged,
)
from learnpool.errors import GpuUnavailableError, MissingExtraError, NetworkUnavailableError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class DataSet(StrEnum):
    digits = "digits"
    cifar10 = "cifar10"
    cifar100 = "cifar100"
    uiuc_sports = "uiuc-sports"


class Preset(StrEnum):
    fast = "fast"
    paper = "paper"
    best = "best"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"learnpool {__version__}")
        raise typer.Exit


@app.callback()
def learnpool(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn where an image classifier should pool."""


class ClassWeight(StrEnum):
    none = "none"
    balanced = "balanced"


class Aspect(StrEnum):
    auto = "auto"
    stretch = "stretch"
    keep = "keep"


Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds every random choice.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]
Baselines = Annotated[
    bool | None,
    typer.Option(help="Also train with fixed regions. Default: yes, unless that takes minutes."),
]
MemoryBudget = Annotated[str | None, typer.Option(help="Such as 3GB. Codes move to disk past it.")]


def _wrote(files: str) -> None:
    encoding = sys.stdout.encoding
    print(printable(f"Wrote {files}").encode(encoding, "replace").decode(encoding))


@app.command("run")
def run_command(
    dataset: DataSet,
    preset: Annotated[
        Preset, typer.Option(help="'paper' is the published model, and 'best' takes minutes.")
    ] = Preset.fast,
    n_components: Annotated[
        int | None, typer.Option(min=1, help="Atoms in the dictionary.")
    ] = None,
    seed: Seed = 0,
    data: Annotated[
        Path | None,
        typer.Option(help="The data's folder. Default: $LEARNPOOL_DATA, or your cache."),
    ] = None,
    detectors: Annotated[
        Path | None, typer.Option(help="Object Bank's folder, for uiuc-sports' paper preset.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the results. Default: a new one in runs/.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = Device.auto,
    memory_budget: MemoryBudget = None,
    baselines: Baselines = None,
) -> None:
    """Learn regions on a standard data set, and compare them with fixed ones."""
    start = time.perf_counter()
    with run_folder(out, overwrite, dataset.value) as (folder, staging):
        from learnpool.cli.experiments import Request
        from learnpool.cli.run import run_experiment

        choices = (dataset.value, preset.value, n_components, seed)
        run_experiment(
            Request(*choices, data, detectors, device.value, memory_budget, baselines),
            staging,
            start,
        )
    _wrote(f"{', '.join(RUN_FILES[:-1])} and {RUN_FILES[-1]} to {folder}")


def _parse_size(size: str) -> str | int | tuple[int, int]:
    match size.lower().split("x"):
        case ["auto"]:
            return "auto"
        case [side] if side.isdecimal() and int(side):
            return int(side)
        case [width, height] if all(side.isdecimal() and int(side) for side in (width, height)):
            return int(height), int(width)
    raise ValueError(f"--size must be auto, a number or WIDTHxHEIGHT, got {size!r}.")


@app.command("fit")
def fit_command(
    data: Annotated[
        Path, typer.Argument(help="A sub-folder for each class, or a CSV with a column 'path'.")
    ],
    more_targets: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN...", help="The table's classes, or several columns of tags."),
    ] = None,
    regression: Annotated[bool, typer.Option("--regression", help="Targets are numbers.")] = False,
    group: Annotated[
        str | None, typer.Option(help="The column of specimens, which no split parts.")
    ] = None,
    weight: Annotated[str | None, typer.Option(help="The column of the images' weights.")] = None,
    folds: Annotated[
        int | None,
        typer.Option(min=1, help="1 holds out a fifth. Default: 5 up to 2,000 images, then 1."),
    ] = None,
    recall: Annotated[
        float, typer.Option(min=0.01, max=1, help="The report gives thresholds for this recall.")
    ] = 0.9,
    out: Annotated[
        Path, typer.Option(help="The model. Its report and predictions go beside it.")
    ] = Path("model.npz"),
    encoder: Annotated[
        str | None,
        typer.Option(help="A pretrained network of timm's, such as resnet18. Default: none."),
    ] = None,
    size: Annotated[
        str,
        typer.Option(help="The longer side, or WIDTHxHEIGHT. 'auto' suits the encoder."),
    ] = "auto",
    aspect: Annotated[
        Aspect, typer.Option(help="'keep' pads images. 'auto' does where their shapes vary widely.")
    ] = Aspect.auto,
    class_weight: Annotated[
        ClassWeight,
        typer.Option(help="'balanced' makes rare classes count as much as common ones."),
    ] = ClassWeight.none,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    device: Device = Device.auto,
    memory_budget: MemoryBudget = None,
    baselines: Baselines = None,
) -> None:
    """Fit a model to your own images, and report how it does on some that it has not seen."""
    image_size = _parse_size(size)
    if target and more_targets and not data.is_file() and Path(more_targets[-1]).is_file():
        # The table came last, so the second column took its place.
        data, more_targets = Path(more_targets[-1]), [str(data), *more_targets[:-1]]
    if more_targets and not target:
        raise ValueError(f"fit takes one folder or table, but also got {more_targets[0]}.")
    if not data.exists():
        raise FileNotFoundError(f"There is no folder or table {data}.")
    if not data.is_file() and (target or regression or group or weight):
        raise ValueError(f"Columns and --regression need a table, but {data} is no file.")
    if regression and class_weight != "none":
        raise ValueError("--class-weight does not apply to --regression. Use --weight.")
    with model_files(out, overwrite) as staging:
        from learnpool import ImageClassifier, ImageRegressor, NetworkEncoder
        from learnpool.cli.fit import fit_inputs
        from learnpool.cli.inputs import read_folder, read_table

        if data.resolve() in (out.resolve(), predictions_path(out).resolve()):
            raise ValueError(f"The results would replace {data}. Choose another --out.")
        targets = [*(target or ()), *(more_targets or ())]
        inputs = (
            read_table(data, targets, regression, group=group, weight=weight)
            if data.is_file()
            else read_folder(data)
        )
        model = (ImageRegressor if regression else ImageClassifier)(
            None if encoder is None else NetworkEncoder(encoder),
            image_size=image_size,
            aspect=aspect.value,
            memory_budget=memory_budget,
            device=device.value,
            random_state=seed,
            verbose=1,
        )
        model.class_weight = "balanced" if class_weight == "balanced" else None
        fit_inputs(inputs, model, folds, recall, baselines, staging)
    _wrote(f"{out}, {report_path(out)} and {predictions_path(out)}")


@app.command("predict")
def predict_command(
    model: Path,
    paths: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class or tag.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The least probability for a tag, or for the --positive class. Without one, "
            "an image of three or more classes gets no label below it."
        ),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(help="The label of --threshold. Default: the second of two, or every tag."),
    ] = None,
    evidence: Annotated[
        Path | None, typer.Option(help="A folder for a picture of each image's evidence.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace such pictures.")] = False,
    device: Device = Device.auto,
) -> None:
    """Print each image's class and its probability, its tags, or its numbers, as CSV."""
    from learnpool.cli.predict import image_model, predict_files
    from learnpool.cli.rows import Decision

    decision = Decision(image_model(model, device.value), probabilities, threshold, positive)
    predict_files(decision, paths, evidence, overwrite)


@app.command()
def plot(
    model: Path,
    out: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file.")] = Path("maps.png"),
    overwrite: Overwrite = False,
) -> None:
    """Draw a model's atoms beside their pooling regions."""
    with staged([out], overwrite) as (staging,):
        from learnpool.cli.predict import plot_maps

        plot_maps(model, staging)


@app.command()
def export(
    model: Path,
    out: Annotated[Path, typer.Option(help="The ONNX file.")] = Path("model.onnx"),
    check: Annotated[
        list[Path] | None,
        typer.Option(help="An image, or a folder of them, to compare on. Default: made-up images."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX, once ONNX Runtime agrees with it."""
    if out.exists() and model.exists() and out.samefile(model):
        raise ValueError(f"--out {out} is the model itself. Choose another name.")
    with staged([out], overwrite) as (staging,):
        from learnpool.cli.predict import export_model

        difference = export_model(model, staging, check)
    print(f"Wrote {printable(str(out))}. ONNX Runtime differs by at most {difference:.1e}.")


def main() -> None:
    """Run the command, and give a user's mistake one line."""
    os.environ["MPLBACKEND"] = "agg"
    keep_freed_blocks()
    warnings.formatwarning = lambda text, *_, **__: f"learnpool: {printable(str(text))}\n"
    # What tifffile logs about a damaged file, our own error says.
    logging.getLogger("tifffile").disabled = True
    try:
        sys.exit(app(standalone_mode=False) or 0)
    except (
        FloatingPointError,
        GpuUnavailableError,
        MemoryError,
        MissingExtraError,
        NetworkUnavailableError,
        OSError,
        ValueError,
    ) as error:
        message = str(error)
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        message = error.format_message()
    sys.exit(printable(" ".join(["learnpool: error:", *message.split()])) if message else 2)
