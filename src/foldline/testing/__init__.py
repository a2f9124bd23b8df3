"""A strict scripted provider for the three APIs, for tests and benchmarks.

It judges the rest of foldline, so it shares none of its reading or writing of messages.
"""

from foldline.testing.provider import Provider
from foldline.testing.script import Call, Gate, Reply, Request, Result, Script
from foldline.testing.summaries import scripted_summary

__all__ = ["Call", "Gate", "Provider", "Reply", "Request", "Result", "Script", "scripted_summary"]
