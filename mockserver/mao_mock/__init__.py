"""A mock server that scripts, records and replays sessions."""
