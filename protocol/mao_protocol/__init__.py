"""Types and logic shared by server, client and mock. Only `discovery` does I/O."""
