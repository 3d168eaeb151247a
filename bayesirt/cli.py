"""The command line. Each command imports what it needs, so that `--help` is instant."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import bayesirt as bi
from bayesirt.errors import FitError, InputError, RunError
from bayesirt.limits import MAPPED_TO_READ, check_address_space

DONE, CUT_SHORT, BAD_INPUT, SOME_FAILED, INTERRUPTED = 0, 1, 2, 3, 130
DEMO = {"students": 9_600, "countries": 8}
DEMO_MULTIVERSE = {
    "model": ["2PL", "1PL"],
    "dif": ["rmsd:0.08", "none"],
    "missing": ["omitted-wrong", "ignored"],
    "positions": ["all", "1-2"],
}


def _execution(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "out", "seed", "workers", "scheduler", "overwrite"
    keywords = {name: getattr(arguments, name) for name in names}
    return keywords | {"methods": arguments.method} if arguments.method else keywords


def _run(arguments: argparse.Namespace) -> int:
    from bayesirt.report.terminal import show_results
    from bayesirt.runs.store import Store

    study, store = bi.load_study(arguments.study), Store(arguments.out)
    if arguments.plausible_values:
        store.check_plausible_values_free()
    results = bi.run(study, **_execution(arguments))
    show_results(results)
    if arguments.plausible_values:
        values = bi.plausible_values(
            study.data,
            study.multiverse.reference,
            seed=arguments.seed,
            count=arguments.plausible_values,
            **dict(study.options),
        )
        store.write_plausible_values(values)
    return SOME_FAILED if len(results.failures()) else DONE


def _trend(arguments: argparse.Namespace) -> int:
    from bayesirt.report.terminal import show_trends

    results = bi.run_trends(arguments.study, **_execution(arguments))
    show_trends(results)
    return SOME_FAILED if len(results.failures()) else DONE


def _demo(arguments: argparse.Namespace) -> int:
    twin = bi.simulate_pisa2018(arguments.seed, **({} if arguments.full else DEMO))
    if not arguments.full:
        twin.tables["multiverse"] = DEMO_MULTIVERSE
    arguments.out = arguments.out or Path("bayesirt-demo-full" if arguments.full else "bayesirt-demo")
    arguments.study = twin.write(arguments.out / "simulated-data", overwrite=arguments.overwrite)
    del twin
    return _run(arguments)


def _simulate(arguments: argparse.Namespace) -> int:
    size = {} if arguments.students is None else {"students": arguments.students}
    simulate = getattr(bi, f"simulate_{arguments.name.replace('-', '_')}")
    print(f"Wrote a simulated study: {simulate(arguments.seed, **size).write(arguments.out)}")
    return DONE


def _check(arguments: argparse.Namespace) -> int:
    from bayesirt.report.checked import describe_study

    for text in describe_study(bi.load_study(arguments.study)):
        print(text)
    return DONE


def _import(arguments: argparse.Namespace) -> int:
    choices = {
        name: [word for text in getattr(arguments, name) for word in text.split(",")]
        for name in ("domains", "countries", "booklets")
    }
    choices |= {name: getattr(arguments, name) for name in ("preset", "mode", "regions")}
    study = bi.import_files(arguments.files, arguments.out, **choices)
    print(*study.notes, f"Wrote {study.path}", sep="\n")
    return DONE


def _report(arguments: argparse.Namespace) -> int:
    from bayesirt.report.page import write_report

    write_report(bi.open_results(arguments.folder))
    print(f"Wrote {arguments.folder / 'report.html'}")
    return DONE


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bayesirt",
        description=bi.__doc__,
        epilog="Exit status: 0 done, 1 cut short (run again to resume), 2 bad input, "
        "3 finished with failed fits or a country left out.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        return subparser

    def seeded(subparser: argparse.ArgumentParser, *, out_required: bool = True) -> None:
        subparser.add_argument("--out", type=Path, required=out_required, metavar="DIR", help="the folder to write")
        subparser.add_argument("--seed", type=_whole_number, default=1, metavar="N", help="default 1")

    def fitting(subparser: argparse.ArgumentParser, *, out_required: bool = True) -> None:
        seeded(subparser, out_required=out_required)
        subparser.add_argument(
            "--method",
            action="append",
            choices=["ml", "laplace", "advi", "nuts"],
            help="may be repeated; default advi and ml",
        )
        subparser.add_argument(
            "--workers", type=_whole_number, metavar="N", help="default: all cores, as far as memory allows"
        )
        subparser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
        subparser.add_argument(
            "--overwrite", action="store_true", help="replace the results in DIR instead of resuming them"
        )

    demo = command("demo", _demo, "run a multiverse on built-in simulated data")
    demo.add_argument("--full", action="store_true", help="45 countries, 167,092 students, 162 specifications")
    demo.set_defaults(plausible_values=0)
    fitting(demo, out_required=False)
    run = command("run", _run, "fit and pool a study's multiverse")
    run.add_argument("study", type=Path, metavar="STUDY")
    fitting(run)
    run.add_argument(
        "--plausible-values", type=_whole_number, default=0, metavar="N", help="also write N for each student"
    )
    trend = command("trend", _trend, "estimate trends between a study's cycles")
    trend.add_argument("study", type=Path, metavar="STUDY")
    fitting(trend)
    command("check", _check, "say what a study's files hold and what is wrong; fit nothing").add_argument(
        "study", type=Path, metavar="STUDY"
    )
    official = command("import", _import, "turn official PISA, TIMSS or PIRLS files into a study")
    official.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="data, syntax and workbooks; zips or folders"
    )
    official.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    for flag, name in (("domain", "domains"), ("country", "countries"), ("booklet", "booklets")):
        official.add_argument(
            f"--{flag}",
            dest=name,
            action="append",
            default=[],
            metavar=flag.upper(),
            help="may be repeated; default all",
        )
    official.add_argument("--regions", action="store_true", help="also keep regions and extra samples, as countries")
    official.add_argument("--mode", choices=["computer", "paper"])
    official.add_argument("--preset", help="a named selection: robitzsch-2022")
    simulate = command("simulate", _simulate, "write a simulated study with its true values")
    simulate.add_argument("name", choices=["pisa2018", "pisa2000-2003"])
    simulate.add_argument("--students", type=_whole_number, metavar="N", help="in all countries together")
    seeded(simulate)
    command("report", _report, "write report.html again from stored results").add_argument(
        "folder", type=Path, metavar="DIR"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not crash a terminal that cannot show it
    try:
        check_address_space(MAPPED_TO_READ)
        return arguments.action(arguments)
    except (InputError, FitError, RunError, OSError, MemoryError) as error:
        cause = f"out of memory. {error}" if isinstance(error, MemoryError) else error
        print(f"bayesirt: {cause}", file=sys.stderr)
        if isinstance(error, InputError):
            return BAD_INPUT
        return SOME_FAILED if isinstance(error, FitError) else CUT_SHORT
    except KeyboardInterrupt:
        print("bayesirt: interrupted. Finished fits are kept; run again to resume.", file=sys.stderr)
        return INTERRUPTED
