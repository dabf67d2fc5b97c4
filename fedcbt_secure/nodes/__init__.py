"""The parties of a study as state machines, and the processes that give them sockets."""
