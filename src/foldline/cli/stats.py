"""`foldline stats`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from foldline.cli.options import AsJson, Config, StoreLocation, settings_from
from foldline.cli.stores import SESSION_HELP, complete_session, opened

if TYPE_CHECKING:
    from foldline.report.costs import Savings

_ROWS = {
    "uncompacted": "Without compaction",
    "request": "Requests sent",
    "summary": "Summaries",
    "recall": "Recall rounds",
    "saved": "Saved",
}


def stats(
    session: Annotated[
        str | None, Argument(help=f"{SESSION_HELP} By default, all.", autocompletion=complete_session)
    ] = None,
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Total the tokens and money saved, net of summaries and recall."""
    from msgspec import structs

    from foldline.cli.output import counted, money, print_json, print_table, say
    from foldline.report.catalogue import find, timeline_of
    from foldline.report.costs import Savings, savings

    with opened(settings_from(config, None, store=store)) as logs:
        rows = logs.sessions() if session is None else [find(logs, session)]
        total = sum((savings(timeline_of(logs, row), row.fork) for row in rows), Savings())
    tokens = {name: getattr(total, f"{name}_tokens") for name in _ROWS}
    dollars = {name: getattr(total, f"{name}_dollars") if total.is_priced else None for name in _ROWS}
    if as_json:
        counts = {
            name: value for name, value in structs.asdict(total).items() if name.endswith(("calls", "folds"))
        }
        print_json({"sessions": len(rows), **counts, "tokens": tokens, "dollars": dollars})
        return
    say(f"{counted(len(rows), 'session')}, {counted(total.calls, 'call')}, {counted(total.folds, 'fold')}\n")
    table = [[label, f"{tokens[name]:,}", money(dollars[name])] for name, label in _ROWS.items()]
    shares = (share(each["saved"], each["uncompacted"]) for each in (tokens, dollars))
    print_table(["", "Tokens", "Money"], [*table, ["Share saved", *shares]])
    if remarks := caveats(total):
        say("\n".join(("", *remarks)))


def share(part: float | None, whole: float | None) -> str:
    return f"{part / whole:.0%}" if whole and part is not None else ""


def caveats(total: "Savings") -> list[str]:
    from foldline.cli.output import counted

    remarks = {
        "No usage was reported for {}, so size and cache hits are estimated there.": total.estimated_calls,
        "The model's price is unknown for {}, which the money leaves out.": total.unpriced_calls,
    }
    return [remark.format(counted(calls, "call")) for remark, calls in remarks.items() if calls]
