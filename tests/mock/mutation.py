"""A Hypothesis strategy that mutates a valid file, for more parser coverage than random bytes."""

from hypothesis import strategies as st

_FRAGMENTS = [*(bytes([byte]) for byte in b'\n\t :-,"[]{}&*!|#\\\0\xff'), b"null", b"-1", b"9" * 30]


@st.composite
def mutate_bytes(draw, content):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        fragment = draw(st.sampled_from(_FRAGMENTS) | st.binary(max_size=3))
        content = content[:start] + fragment + content[start + draw(st.integers(0, 12)) :]
    return content
