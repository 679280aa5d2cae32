"""Which local tools require approval at each permission level."""

READ_TOOLS = frozenset({"read_file", "glob_search", "grep_search"})
WRITE_TOOLS = frozenset({"write_file", "edit_file"})
LOCAL_TOOLS = READ_TOOLS | WRITE_TOOLS | {"shell"}

# The error of a denied call starts with `DENIED_PREFIX`; the user's instruction, if any, ends it.
DENIED_PREFIX = "The user denied this call."
INSTRUCTION_PREFIX = "Follow the user's instruction instead: "


def is_order_required(first_tool: str, second_tool: str) -> bool:
    """Calls of local tools run in the requested order; only reads overlap."""
    return {first_tool, second_tool} <= LOCAL_TOOLS and not {first_tool, second_tool} <= READ_TOOLS


def is_approval_required(level: str, tool_name: str) -> bool:
    """SMART and PROXY act as READ_WRITE; an unknown `level` acts as READ_ONLY."""
    if level == "FULL" or tool_name in READ_TOOLS:
        return False
    return tool_name not in WRITE_TOOLS or level not in ("READ_WRITE", "SMART", "PROXY")
