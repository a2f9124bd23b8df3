"""foldline as a middleware for LangChain's `create_agent`."""

from importlib.util import find_spec

if find_spec("langchain") is None:
    raise ImportError('foldline.langchain needs foldline\'s `langchain` extra: pip install ".[langchain]"')

from foldline.langchain.middleware import FoldlineMiddleware

__all__ = ["FoldlineMiddleware"]
