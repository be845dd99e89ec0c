"""Progress bars."""

from tqdm.auto import tqdm


def progress_bar(label: str, total: float | None, unit: str = "it") -> tqdm:
    """A bar on stderr that appears only once work has lasted a while. TQDM_DISABLE=1 hides it."""
    return tqdm(desc=label, total=total, unit=unit, delay=1.5, mininterval=1, leave=False)
