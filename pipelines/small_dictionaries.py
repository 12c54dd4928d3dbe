"""How much a dictionary of 16 atoms depends on its seed."""

from study import cell, main, table

from learnpool import LearnedPoolingClassifier

SEEDS = (*range(9), 4711)


def build(study):
    """Fit 16 atoms of k-means and of OMP-1 on CIFAR-10, with ten seeds each."""
    seeds, rows = SEEDS[: 2 if study.quick else None], []
    classifiers = {"learned": LearnedPoolingClassifier(calibrate=False)}
    for name, first in (("kmeans", 0), ("omp1", 100)):
        encoder = study.encoder(16, dictionary=name)
        runs = [study.run("cifar10", encoder, classifiers, first + seed) for seed in seeds]
        values = sorted(run["learned"]["accuracy"] for run in runs)
        rows.append([f"`{name}`", cell(values), ", ".join(f"{100 * v:.1f}" for v in values)])
    return f"""## Ten seeds at 16 atoms

Learned regions on CIFAR-10, where the paper has 58.4. k-means has the seeds 0 to 8, and 4711, which
was known to be poor. OMP-1 has each of those plus 100.

{table(["Dictionary", "Accuracy", "Each run, sorted"], rows)}"""


if __name__ == "__main__":
    main("small_dictionaries", build)
