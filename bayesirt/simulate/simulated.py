"""A simulated study: its tables, its study file and the values that generated it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from bayesirt.data.assessment import Assessment
from bayesirt.files import write_new_files


def published(name: str) -> pd.DataFrame:
    """A table of figures from Robitzsch (2022), on which `simulate_pisa2018` is built.

    The README beside the files gives the full source.

    Parameters
    ----------
    name : str
        "robitzsch-2022-table1" (the components of model error), "robitzsch-2022-table2" (country means),
        "robitzsch-2022-table3" (country SDs) or "robitzsch-2022-tableA1" (item parameters).

    Returns
    -------
    pandas.DataFrame
        The figures as published. They were computed from PISA 2018, and are not simulated.

    Raises
    ------
    FileNotFoundError
        If no table has that name.

    Examples
    --------
    >>> import bayesirt as bi
    >>> means = bi.published("robitzsch-2022-table2").set_index("country")
    >>> float(means.loc["ALB", "reference"])
    439.7
    """
    return pd.read_csv(Path(__file__).parent / "published" / f"{name}.csv")


@dataclass(frozen=True, eq=False)
class Simulated:
    """`tables` are the study file's; its [data] table lacks the keys that name files."""

    responses: pd.DataFrame
    items: pd.DataFrame
    booklets: pd.DataFrame | None
    truth: pd.DataFrame
    tables: dict[str, dict[str, Any]]

    def assessment(self, **changes: Any) -> Assessment:
        """The responses as an `Assessment`, read with the study's keys.

        Parameters
        ----------
        **changes
            Keys of a study's [data] table, which are added to the simulated study's or replace them.

        Returns
        -------
        Assessment
            The scored answers with their survey design.

        Raises
        ------
        InputError
            If a key is unknown, or does not suit the data.

        Examples
        --------
        >>> import bayesirt as bi
        >>> simulated = bi.simulate_pisa2018(students=600, countries=2)
        >>> data = simulated.assessment(groups=["female"])
        >>> print(*data.countries)
        ALB AUS
        """
        keys = self.tables["data"] | {"item_table": self.items, "booklet_table": self.booklets} | changes
        return Assessment.from_frame(self.responses, **keys)

    def write(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the simulated data, their generating values and a study file that runs.

        Parameters
        ----------
        folder : path
            It is made if it does not exist.
        overwrite : bool, default False
            Whether to replace files that exist with other content.

        Returns
        -------
        pathlib.Path
            The study file, `study.toml` in `folder`.

        Raises
        ------
        InputError
            If a file exists with other content and `overwrite` is false. Nothing is written then.
        RunError
            If the folder cannot be written.

        Examples
        --------
        >>> import bayesirt as bi
        >>> import tempfile
        >>> simulated = bi.simulate_pisa2018(students=600, countries=2)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     study_file = simulated.write(folder)
        ...     print(*sorted(file.name for file in study_file.parent.iterdir()))
        booklets.csv items.csv responses.parquet study.toml truth.csv
        """
        files = {"path": "responses.parquet", "item_table": "items.csv"}
        contents = {
            "responses.parquet": self.responses.to_parquet(index=False),
            "items.csv": self.items.to_csv(index=False).encode(),
        }
        if self.booklets is not None:
            files["booklet_table"] = "booklets.csv"
            contents["booklets.csv"] = self.booklets.to_csv(index=False).encode()
        contents["truth.csv"] = self.truth.to_csv(index=False).encode()
        tables = self.tables | {"data": files | self.tables["data"], "report": {"simulated": True}}
        heading = "# Simulated data. truth.csv holds the generating values.\n"
        contents["study.toml"] = (heading + tomli_w.dumps(tables)).encode()
        write_new_files(Path(folder), contents, overwrite=overwrite)
        return Path(folder) / "study.toml"
