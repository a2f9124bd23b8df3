"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from foldline.errors import SettingsError

if TYPE_CHECKING:
    from foldline.settings import Settings

Transcripts = Annotated[
    list[Path] | None,
    Argument(metavar="FILE", help="Transcripts, or folders of them. With none, a sample is played."),
]
Window = Annotated[
    int | None, Option(metavar="TOKENS", help="The context window. By default, the model's own.")
]
StoreLocation = Annotated[
    str | None, Option("--store", metavar="WHERE", help="A path, :memory: or a postgresql:// URL.")
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting. May be repeated.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
EndpointUrl = Annotated[
    str | None,
    Option(
        "--endpoint", metavar="URL", help="A real model's base URL. Its key is read from FOLDLINE_API_KEY."
    ),
]
ModelName = Annotated[str | None, Option("--model", metavar="NAME", help="The model to ask at the endpoint.")]


def assigned(assignments: list[str] | None) -> dict[str, Any]:
    from foldline.settings import value_of

    values = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"expected NAME=VALUE, not {assignment!r}")
        name = name.strip().replace("-", "_")
        values[name] = value_of(name, text.strip())
    return values


def settings_from(config: Path | None, assignments: list[str] | None, **flags: Any) -> "Settings":
    from foldline.settings import load_settings

    given = {name: value for name, value in flags.items() if value is not None}
    return load_settings(config, **assigned(assignments) | given)
