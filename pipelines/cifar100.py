"""The paper's CIFAR-100 result, and regions transferred between the data sets."""

from study import cell, fixed, main, published, table

from learnpool import LearnedPoolingClassifier, preset


def build(study):
    """Rebuild the CIFAR-100 and transfer tables, at 1,600 atoms."""

    def run(data, other):
        batches = preset(data, "paper").classifier
        shared = {"label_smoothing": batches.label_smoothing}
        # Dictionaries that start from one seed end with like atoms at like indices.
        source = {"Batches": preset(other, "paper").classifier}
        regions = study.run(other, study.encoder(1600), source, seed=1)["Batches"]["regions"]
        classifiers = {
            "Batches": batches,
            "Fixed soft": fixed("soft", **shared),
            "Quadrants": published("quadrants"),
            "Transferred": LearnedPoolingClassifier(
                init_regions=regions, freeze_regions=True, root=4, **shared
            ),
        }
        return study.run(data, study.encoder(1600), classifiers)

    ten, hundred = run("cifar10", "cifar100"), run("cifar100", "cifar10")
    paper = {"Batches": (79.6, 56.29), "Quadrants": (77.9, 51.66), "Transferred": (80.35, 52.86)}
    rows = [
        [
            name,
            *map(
                cell,
                (ten[name]["accuracy"], hundred[name]["accuracy"]),
                paper.get(name, (None, None)),
            ),
        ]
        for name in hundred
    ]
    return f"""## CIFAR-100 and transfer

At 1,600 atoms. "Batches" is `learnpool run --preset paper`. "Transferred" freezes the batches'
regions from the other data set, and uses them by channel index. Their dictionary has another seed,
so a channel's regions were learned for an unrelated atom. "Quadrants" has the published SVM, and
the others the preset's final classifier.

{table(["Regions", "CIFAR-10", "CIFAR-100"], rows)}"""


if __name__ == "__main__":
    main("cifar100", build)
