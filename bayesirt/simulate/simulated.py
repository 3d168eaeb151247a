"""A simulated study: its tables, its study file and the values that generated it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from bayesirt.data.assessment import Assessment
from bayesirt.files import write_new_files


def published(name: str) -> pd.DataFrame:
    """A table of published figures; the README beside the files gives their sources."""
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
        """The responses, read with the study's keys and any `changes` to them."""
        keys = self.tables["data"] | {"item_table": self.items, "booklet_table": self.booklets} | changes
        return Assessment.from_frame(self.responses, **keys)

    def write(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the files and return the study file. Files that would change are kept, unless `overwrite`."""
        files = {"path": "responses.parquet", "item_table": "items.csv"}
        files |= {} if self.booklets is None else {"booklet_table": "booklets.csv"}
        tables = self.tables | {"data": files | self.tables["data"], "report": {"simulated": True}}
        contents = {
            "responses.parquet": self.responses.to_parquet(index=False),
            "items.csv": self.items.to_csv(index=False).encode(),
            **({} if self.booklets is None else {"booklets.csv": self.booklets.to_csv(index=False).encode()}),
            "truth.csv": self.truth.to_csv(index=False).encode(),
            "study.toml": (
                "# Simulated data. truth.csv holds the generating values.\n" + tomli_w.dumps(tables)
            ).encode(),
        }
        write_new_files(Path(folder), contents, overwrite=overwrite)
        return Path(folder) / "study.toml"
