"""One self-contained page for a period, with its tables as CSV."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from edge_agent.pipeline.messages import STATES_BY_PRECEDENCE
from firmware_bridge.atomic import drafting
from firmware_bridge.errors import InputError
from spanward.archive.reading import Archive
from spanward.archive.times import EVER, Period, now_ms
from spanward.archive.wording import dates
from spanward.pages import spreadsheets
from spanward.pages.bridge import past, totals_of
from spanward.pages.fleet import moving_together, recent_shifts
from spanward.pages.render import render

MOST_BRIDGES_IN_FULL = 50  # a larger fleet gets its table, and its alarms as CSV


def write_report(
    archive: Archive, out: Path, asked: Period = EVER, sites: Sequence[str] = (), replace: bool = False
) -> list[Path]:
    """Returns the files written."""
    now, sites = now_ms(), _choose_sites(archive, sites)
    period = _choose_period(archive, sites, asked, now)
    alarms = {site: len(archive.alarm_ids(site, period)) for site in sites}
    totals = {site: totals_of(archive, site, period, now) for site in sites}
    rank = {site: (STATES_BY_PRECEDENCE.index(totals[site].last_state), -alarms[site]) for site in sites}
    totals = {site: totals[site] for site in sorted(sites, key=lambda site: (rank[site], site))}
    in_full = len(sites) <= MOST_BRIDGES_IN_FULL
    tables = {
        "bridges": spreadsheets.bridge_rows(totals, alarms),
        "alarms": spreadsheets.alarm_rows(archive, sites, period),
        "results": spreadsheets.result_rows(archive, sites, period),
        "modes": spreadsheets.mode_rows(archive, sites, period),
    }
    files: dict[Path, Iterable[str]] = {_beside(out, name): spreadsheets.csv_lines(tables[name]) for name in tables}
    for path in out, *files:
        if path.exists() and not replace:
            raise InputError(f"{path} exists already; give another --out, or --force to replace it")
    shifts = {site: shift for site, shift in recent_shifts(archive, period.last_day).items() if site in totals}
    page = render(
        "report.html",
        period=period,
        totals=totals,
        alarms=alarms,
        missing={site: archive.records(site)[site].missing for site in sites},
        bridges=(past(archive, site, period, now) for site in totals) if in_full else None,
        together=moving_together(shifts),
        recorded=archive.recorded,
        now_ms=now,
        version=version("spanward"),
    )
    left_out = [] if in_full else [_beside(out, "results"), _beside(out, "modes")]
    written = _save({out: [page]} | {path: text for path, text in files.items() if path not in left_out})
    for path in left_out:
        path.unlink(missing_ok=True)  # an earlier report's would pass for this one's
    return written


def _beside(out: Path, table: str) -> Path:
    return out.with_name(f"{out.stem}-{table}.csv")


def _choose_sites(archive: Archive, asked: Sequence[str]) -> list[str]:
    known = sorted(archive.records())
    for site in asked:
        if site not in known and not archive.records(site):
            raise InputError(f"--site {site}: there is no such site here; use one of {', '.join(known[:10])}")
    if not (asked or known):
        raise InputError("no gateway has sent anything yet; try again once there are results")
    return list(dict.fromkeys(asked)) or known


def _choose_period(archive: Archive, sites: Sequence[str], asked: Period, now: int) -> Period:
    held = archive.period(sites[0] if len(sites) == 1 else None, now)
    first, last = asked
    period = Period(held.first_day if first == EVER.first_day else first, min(last, held.last_day))
    if period.days < 1 or last < held.first_day:
        raise InputError(f"the messages are of {dates(held)}; ask for a period that overlaps those days")
    return period


def _save(files: dict[Path, Iterable[str]]) -> list[Path]:
    """All are written before any is put in place, so a failure leaves an earlier report whole."""
    with ExitStack() as drafts:
        for path, text in files.items():
            with drafts.enter_context(drafting(path)).open("w", encoding="utf-8", newline="") as draft:
                draft.writelines(text)
    return list(files)
