"""Recorded agent sessions, read as their tools save them and given back as wire messages."""

from foldline.transcripts.bodies import detect_format
from foldline.transcripts.loader import load, sample
from foldline.transcripts.transcript import Transcript

__all__ = ["Transcript", "detect_format", "load", "sample"]
