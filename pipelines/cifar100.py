"""The paper's CIFAR-100 result, and regions transferred between the data sets."""

from study import cell, fixed, main, published, table

from learnpool import LearnedPoolingClassifier

BATCHES = LearnedPoolingClassifier(channel_batch_size=40)


def build(study):
    """Rebuild the CIFAR-100 and transfer tables, at 1,600 atoms."""
    encoder = study.encoder(1600)

    def transferred(source):
        regions = source["Batches"]["regions"]
        return LearnedPoolingClassifier(init_regions=regions, freeze_regions=True)

    own = {"Batches": BATCHES, "Learned": LearnedPoolingClassifier()}
    own |= {"Fixed soft": fixed("soft"), "Quadrants": published("quadrants")}
    ten = study.run("cifar10", encoder, own)
    hundred = study.run("cifar100", encoder, own | {"Transferred": transferred(ten)})
    ten |= study.run("cifar10", encoder, {"Transferred": transferred(hundred)})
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
regions from the other data set, and uses them by channel index with a new dictionary.

{table(["Regions", "CIFAR-10", "CIFAR-100"], rows)}"""


if __name__ == "__main__":
    main("cifar100", build)
