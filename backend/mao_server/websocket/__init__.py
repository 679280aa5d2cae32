"""The WebSocket endpoint: authentication, command dispatch and subscriptions."""
