"""Recorded agent sessions, read as their tools save them and given back as wire messages."""

from foldline.transcripts.loader import load, sample
from foldline.transcripts.transcript import Transcript

__all__ = ["Transcript", "load", "sample"]
