from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.recall.passages import Document, cut


def passages(text):
    return list(cut(Document("m1", "user", 0, 1, text)))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "\n", ". ", "猫。", " ", "\\n"]), st.integers(1, 700)), max_size=12
    )
)
def test_passages_tile_the_text_and_know_their_place(runs):
    text = "".join(piece * times for piece, times in runs)
    found = passages(text)
    assert "".join(passage.text for passage in found) == text
    assert all(512 <= len(passage.text) <= 1024 for passage in found[:-1])
    assert all(passage.line == text[: passage.offset].count("\n") + 1 for passage in found)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 255), max_size=30))
def test_short_lines_are_never_split(lengths):
    text = "".join("x " * length + "\n" for length in lengths)
    assert all(passage.text.endswith("\n") for passage in passages(text))


def test_a_short_message_is_one_passage():
    assert [passage.text for passage in passages("One.\nTwo.")] == ["One.\nTwo."]
