"""The ``learnpool`` command. Heavy imports wait until a command runs, so that help is instant."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from learnpool import __version__
from learnpool.errors import GpuUnavailableError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class DataSet(StrEnum):
    digits = "digits"
    cifar10 = "cifar10"
    cifar100 = "cifar100"


class Preset(StrEnum):
    fast = "fast"
    paper = "paper"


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


@app.command()
def run(
    dataset: DataSet,
    preset: Annotated[
        Preset, typer.Option(help="'paper' has 1,600 atoms, trained in batches of 40.")
    ] = Preset.fast,
    n_components: Annotated[
        int | None, typer.Option(min=1, help="Atoms in the dictionary.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds every random choice.")] = 0,
    data: Annotated[
        Path | None, typer.Option(help="Folder of CIFAR. Default: $LEARNPOOL_DATA, or your cache.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the results. Default: a new one in runs/.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the results in --out.")
    ] = False,
    device: Device = Device.auto,
    memory_budget: Annotated[
        str | None, typer.Option(help="Such as 3GB. Codes move to disk beyond it.")
    ] = None,
) -> None:
    """Learn regions on a standard data set, and compare them with fixed ones."""
    from learnpool.cli.outputs import output_folder

    with output_folder(out, overwrite, dataset.value) as folder:
        from learnpool.cli.run import Request, run_experiment

        request = Request(
            dataset.value, preset.value, n_components, seed, data, device.value, memory_budget
        )
        run_experiment(request, folder)


def main() -> None:
    """Run the command, and give a user's mistake one line."""
    try:
        app()
    except (FloatingPointError, GpuUnavailableError, MemoryError, OSError, ValueError) as error:
        sys.exit(f"learnpool: error: {error}")
