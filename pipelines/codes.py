"""Coates and Ng's comparison of dictionaries and encodings."""

from study import cell, fixed, main, published, table

DICTIONARIES = ("kmeans", "omp1", "sparse", "random")
ENCODINGS = ("triangle", "hard", "threshold", "omp", "lasso")
CLASSIFIERS = {"Quadrants": published("quadrants"), "Fixed soft": fixed("soft")}
PAPER = {
    ("kmeans", "triangle"): 77.9,
    ("kmeans", "hard"): 68.6,
    ("random", "threshold"): 79.1,
    ("omp1", "threshold"): 79.4,
}


def build(study):
    """Rebuild the comparison: every pair at 200 atoms, and the published dense ones at 1,600."""

    def run(n_atoms, dictionary, encoding):
        encoder = study.encoder(n_atoms, dictionary=dictionary, encoding=encoding)
        return study.accuracies("cifar10", encoder, CLASSIFIERS).values()

    small = [[d, *(" / ".join(map(cell, run(200, d, e))) for e in ENCODINGS)] for d in DICTIONARIES]
    large = []
    for pair, paper in PAPER.items():
        quadrants, soft = run(1600, *pair)
        large.append([*pair, cell(quadrants, paper), cell(soft)])
    return f"""## Dictionaries and encodings

CIFAR-10 at 200 atoms. A cell is quadrants with the published SVM / the fixed soft grid with our
classifier. Threshold, OMP-5 and lasso codes have two channels an atom.

{table(["Dictionary", *ENCODINGS], small)}
At 1,600 atoms. Sparse coding with sparse codes, published at 78.8, is not run at this size.

{table(["Dictionary", "Encoding", *CLASSIFIERS], large)}"""


if __name__ == "__main__":
    main("codes", build)
