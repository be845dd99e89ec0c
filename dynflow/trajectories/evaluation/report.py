"""The scores as one HTML page that needs no network and runs no script."""

from base64 import b64encode
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING

import xarray as xr

from dynflow.core.files import FilePath, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PLOTTED = 8  # variables; the table has them all


def write_report(scores: xr.Dataset, path: FilePath) -> None:
    """Write the result of `evaluate` as a page."""
    # Imported here, so that `evaluate` alone does not wait for them.
    from jinja2 import StrictUndefined, Template

    from dynflow.trajectories.evaluation import figures

    variables = [scores.isel(variable=index) for index in range(scores.sizes["variable"])]
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = Template(source, autoescape=True, undefined=StrictUndefined).render(
        scores=scores,
        attrs=scores.attrs,
        variables=variables,
        plotted=variables[:_MOST_PLOTTED],
        figures=figures,
        address=_address,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _address(figure: "Figure") -> str:
    picture = BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"
