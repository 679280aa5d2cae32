"""Server discovery and the REST and WebSocket clients."""
