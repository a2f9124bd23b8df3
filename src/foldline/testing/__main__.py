"""`python -m foldline.testing`: the scripted provider, for clients in other languages."""

import argparse
import contextlib
import threading

from foldline.testing import Provider


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m foldline.testing", description="Serve a scripted provider."
    )
    parser.add_argument("--port", type=int, default=0, help="port on 127.0.0.1 (default: a free one)")
    parser.add_argument(
        "--window", type=int, default=32_000, help="context window in tokens (default: 32000)"
    )
    options = parser.parse_args()
    try:
        with Provider(options.window, port=options.port, record=False) as provider:
            print(provider.url, flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                threading.Event().wait()
    except (OSError, OverflowError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
