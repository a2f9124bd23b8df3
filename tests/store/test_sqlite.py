import random
import stat
import time
from contextlib import closing

import pytest

from foldline.errors import SettingsError, StoreError
from foldline.store import Prefix, SessionRow, open_store


def test_the_store_is_private_to_its_owner(tmp_path):
    folder = tmp_path / "new"
    with closing(open_store(str(folder / "log.db"))):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {"new": 0o700, "log.db": 0o600, "log.db-wal": 0o600, "log.db-shm": 0o600}


@pytest.mark.parametrize("seed", range(3))
def test_forgotten_sessions_leave_nothing_on_disk(tmp_path, seed):
    draw, path = random.Random(seed), str(tmp_path / "log.db")
    rows = [SessionRow(f"name-{letter}", "chat", created=time.time()) for letter in "abcdefgh"]
    with closing(open_store(path)) as proxy, closing(open_store(path)) as command:
        for seq in range(300):
            for row in rows:
                text = f"text-of-{row.id} ".encode() * draw.choice((1, 3, 10, 40, 100, 900))
                proxy.append(row, seq, [text], [Prefix(draw.randbytes(16), seq, seq)], new=not seq)
        for row in draw.sample(rows, len(rows)):
            assert row.id.encode() in (tmp_path / "log.db").read_bytes()
            command.forget([row.id])
            assert not any(row.id.encode() in file.read_bytes() for file in tmp_path.iterdir())
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 200_000


def test_a_file_that_is_not_a_store_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes\n" * 200)
    with pytest.raises(StoreError, match=r"notes\.txt: file is not a database"):
        open_store(str(path))
    assert path.read_text() == "my notes\n" * 200


def test_another_kind_of_url_is_refused():
    with pytest.raises(SettingsError, match="use a path"):
        open_store("mysql://127.0.0.1/log")
