"""Runs a peer's agent, inside the peer's own environment, on orders read from standard input."""

import json
import sys
import traceback


def obey(start):
    """`start` takes a session's set-up and returns a function that runs one turn of the agent."""
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        order = json.loads(line)
        if "said" not in order:
            say = start(**order)
        else:
            try:
                say(order["said"])
            except Exception:  # The provider counts the calls that never came; the user's next turn goes on.
                traceback.print_exc(limit=-1, chain=False)
        print("done", file=answers, flush=True)
