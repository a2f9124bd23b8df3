from tests.store.locations import line, location, postgres

__all__ = ["line", "location", "postgres"]
