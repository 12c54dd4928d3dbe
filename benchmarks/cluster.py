"""Train channel batches of CIFAR-10 on local Dask clusters of one and two single-threaded workers.

Each result, and one for which a worker is killed midway, must equal the serial result. With one
worker of one thread, joblib runs the tasks in the client, so that case pays for no transfer.
"""

import argparse
import threading

import joblib
import numpy as np
import psutil
from distributed import Client, LocalCluster

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.datasets import fetch_cifar10
from learnpool.estimators import filling
from learnpool.estimators.image_model import fit_encoded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, default=400)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--passes", type=int, help="default: the classifier's own")
    args = parser.parse_args()
    X, y = fetch_cifar10(return_X_y=True)
    classifier = LearnedPoolingClassifier(
        channel_batch_size=40,
        max_iter=args.passes or "auto",
        early_stopping=not args.passes,
        final_alpha=0.01,
    )
    model = ImageClassifier(PatchEncoder(args.atoms), classifier, device="cpu", random_state=0)
    with filling.encoded([model], X[: args.images], y[: args.images]) as encoded:

        def train(config):
            encoded.job.monitor.seconds.clear()
            with joblib.parallel_config(**config):
                fit_encoded(model, encoded)
            return model.classifier_.pooling_weights_, encoded.job.monitor.seconds["regions"]

        serial, seconds = train({"backend": "sequential"})
        print(f"serial: {seconds:.1f} s")
        times = {}
        for n_workers, kill in [(1, False), (2, False), (2, True)]:
            cluster = LocalCluster(
                n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            with cluster, Client(cluster) as client:
                client.run(warm_up)
                victim = psutil.Process(next(iter(client.run(process_id).values())))
                if kill:
                    threading.Timer(times[2, False] / 2, victim.kill).start()
                weights, times[n_workers, kill] = train({"backend": "dask"})
                assert victim.is_running() != kill
            same = np.array_equal(weights, serial)
            print(f"{n_workers=}, {kill=}: {times[n_workers, kill]:.1f} s, as serial: {same}")
        print(f"two workers are {times[1, False] / times[2, False]:.2f}x as fast as one")


def warm_up():
    """Import learnpool and load its kernels, which a standing cluster has done."""
    from learnpool import ImageClassifier

    ImageClassifier(device="cpu").fit(
        np.random.default_rng(0).random((40, 8, 8)), np.arange(40) % 2
    )


def process_id():
    return psutil.Process().pid


if __name__ == "__main__":
    main()
