"""Progress bars, shown only in a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Takes what is being done, how much of it is done, and its total if that is known.
Advance = Callable[[str, int, int | None], None]


def unseen(step: str, done: int, total: int | None) -> None:
    """Progress that nobody watches."""


@contextmanager
def progress_bar(*, shown: bool = True) -> Iterator[Advance]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    watched = shown and (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=not watched) as bar:
        task = bar.add_task("", total=None)

        def advance(step: str, done: int, total: int | None) -> None:
            # `update` cannot take a total away again, and stops the clock at the end of a step.
            bar.tasks[0].total, bar.tasks[0].finished_time = total, None
            bar.update(task, description=step, completed=done)

        yield advance
