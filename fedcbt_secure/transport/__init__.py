"""The wire format, and ZeroMQ sockets under CURVE. `protocols/wire.md` is the specification."""
