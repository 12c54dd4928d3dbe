"""Where data sets live, and how they get there."""

import os
import sys
import tempfile
from pathlib import Path

import platformdirs

from learnpool.errors import DataError


def get_data_home(data_home: str | os.PathLike[str] | None = None) -> Path:
    """Return ``data_home``, or else ``$LEARNPOOL_DATA``, or else the user's cache folder."""
    chosen = (
        data_home or os.environ.get("LEARNPOOL_DATA") or platformdirs.user_cache_dir("learnpool")
    )
    return Path(chosen).expanduser()


def download(url: str, sha256: str, target: Path) -> None:
    """Fetch a file and check its digest. Whatever is at ``target`` already is left as it is.

    ``pooch.retrieve`` would replace a file whose digest is wrong, which may be the user's own.
    """
    import pooch

    print(f"learnpool: downloading {url} to {target.parent}", file=sys.stderr)
    advice = f"Try again, or put the file in {target.parent} yourself."
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as folder:
            fetched = Path(folder) / target.name
            pooch.HTTPDownloader(timeout=60, chunk_size=1 << 16)(url, str(fetched), None)
            if pooch.file_hash(str(fetched)) != sha256:
                raise OSError(
                    f"the {fetched.stat().st_size:,} bytes received have the wrong SHA-256, as "
                    "a cut transfer or an HTML error page would"
                )
            if not os.path.lexists(target):
                fetched.rename(target)
    except OSError as error:
        raise DataError(f"Could not download {url}: {error}. {advice}") from error
