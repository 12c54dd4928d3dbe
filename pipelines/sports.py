"""The paper's table for UIUC Sports, on that data set or on another folder of photographs."""

from pathlib import Path

import joblib
from sklearn.base import clone
from study import cell, fixed, main, table

from learnpool import compare_on_splits, preset, random_splits
from learnpool.datasets import get_data_home, load_image_folder, load_uiuc_sports

PAPER = {"Learned regions": 79.4, "Released pyramid": 76.3}


def photographs(study):
    """Return the paths, the labels, and whether they are UIUC Sports."""
    if study.quick:
        return *study.digit_files(), False
    if study.photographs:
        return *load_image_folder(study.photographs, return_X_y=True), False
    return *load_uiuc_sports(data_home=study.data_home, return_X_y=True), True


def build(study):
    """Run the published protocol with Object Bank, and with the default preset."""
    paths, y, published = photographs(study)
    splits = random_splits(y, 2, 5, 5) if study.quick else random_splits(y)
    content = joblib.hash([Path(path).read_bytes() for path in paths])
    detectors, rows = get_data_home(study.data_home) / "object-bank", []
    for name in ("fast",) if study.quick else ("paper", "fast"):
        model = preset("uiuc-sports", name, detectors=detectors).set_params(random_state=0)
        # A temperature changes no accuracy.
        classifiers = {"Learned regions": clone(model.classifier).set_params(calibrate=False)}
        if name == "paper":
            classifiers["Fixed soft"] = fixed("soft", pooling="max", calibrate=False)
        else:
            for title, layout in (("Fixed soft", "soft"), ("Pyramid", "pyramid")):
                classifiers[title] = {"init_regions": layout, "freeze_regions": True}

        def run(model=model, classifiers=classifiers):
            runs = compare_on_splits(model, classifiers, paths, y, splits)
            return [{key: result.accuracy for key, result in run.items()} for run in runs]

        runs = study.remember([content, y, model, classifiers], run)
        for key in runs[0]:
            paper = PAPER.get(key) if published and name == "paper" else None
            rows.append([f"`{name}`", key, cell([run[key] for run in runs], paper)])
    source = "UIUC Sports."
    if not published:
        source = (
            f"**These figures come from `{Path(study.photographs or 'digits').name}`, not from "
            "UIUC Sports.**\nThey do not compare with the paper's 79.4 for learned regions and "
            "76.3 for the pyramid."
        )
    return f"""## Photographs

{source}

Ten random splits, with 70 training and 60 test photographs a class. `paper` pools Object Bank's
2,124 response maps by their maxima. `fast` needs no detectors, and mirrors. Its rows all have a
mixing layer, and differ in the regions alone. Every row has a softmax classifier, with a penalty
that was chosen on training photographs.

{table(["Preset", "Pooling", "Accuracy"], rows)}"""


if __name__ == "__main__":
    main("sports", build)
