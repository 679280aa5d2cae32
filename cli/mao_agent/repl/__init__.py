"""The interactive client: an input box and panels, drawn below native scrollback."""
