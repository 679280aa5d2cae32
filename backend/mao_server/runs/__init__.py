"""The run lifecycle: admission, event logging, leases and finalization."""
