"""Colors and glyphs. Styles use prompt_toolkit's notation."""

# Only the 16 ANSI colors, so that light and dark themes both work.
DIM = "dim"
BOLD = "bold"
ACCENT = "ansicyan"
SUCCESS = "ansigreen"
WARNING = "ansiyellow"
ERROR = "ansired"

USER_PREFIX = (f"{BOLD} {ACCENT}", "❯ ")
ANSWER_PREFIX = ("", "⏺ ")
INDENT = ("", "  ")

# Each replacement is one cell wide, so that `--ascii` changes no layout.
ASCII_TRANSLATION = str.maketrans("❯⏺●○•✓✗─│┼╭╮╰╯↑↓←→·…▸", ">**o-+x-|+++++^v<>-.>")
