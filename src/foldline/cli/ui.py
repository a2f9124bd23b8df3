"""`foldline ui`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Option

from foldline.cli.options import AsJson, Config, StoreLocation, settings_from
from foldline.cli.stats import caveats, share
from foldline.cli.stores import opened

if TYPE_CHECKING:
    from foldline.codec import Json
    from foldline.report.timeline import Timeline
    from foldline.store import SessionRow


def ui(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 0,
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Serve a page that shows what the model saw at every call.

    It listens on loopback. The address that it prints holds a secret, without which nothing is shown.
    """
    import threading

    from foldline.cli.output import note, print_json, say
    from foldline.models import model_named
    from foldline.report.server import ViewerServer

    with (
        opened(settings_from(config, None, store=store)) as logs,
        ViewerServer(logs, port, describe) as server,
    ):
        # The price list loads while the address is being opened.
        threading.Thread(target=model_named, args=("gpt-4o",), daemon=True).start()
        with suppress(KeyboardInterrupt):
            note("Open this address in a browser. Ctrl-C stops the viewer.")
            if as_json:
                print_json({"url": server.url})
            else:
                say(server.url)
            server.serve_forever()


def describe(row: "SessionRow", timeline: "Timeline") -> "Json":
    from foldline.cli.output import money, short
    from foldline.report.costs import savings
    from foldline.report.dataset import Figure, dataset

    total = savings(timeline)
    spent = total.uncompacted_dollars - total.saved_dollars
    saved = f"{short(total.saved_tokens)}, net of summaries and recall"
    largest = max(timeline.calls, key=lambda call: call.tokens, default=timeline.upcoming())
    figures = [
        Figure("Cost", money(spent), f"{money(total.uncompacted_dollars)} without compaction")
        if total.is_priced
        else Figure("Cost", "unknown", "the model has no listed price"),
        Figure("Tokens saved", share(total.saved_tokens, total.uncompacted_tokens) or "0%", saved),
        Figure("Cache hits", share(total.cached_tokens, total.input_tokens), "of all input tokens")
        if total.estimated_calls < total.calls
        else Figure("Cache hits", "unknown", "no usage was reported"),
        Figure("Largest request", short(largest.tokens), f"in a window of {short(largest.event.window)}"),
    ]
    remarks = (
        *caveats(total),
        "The commands shown here need the same --store as `foldline ui`, if it has one.",
    )
    return dataset(row, timeline, figures, " ".join(remarks))
