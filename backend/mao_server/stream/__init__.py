"""Event delivery to client connections, from this node and from other nodes."""
