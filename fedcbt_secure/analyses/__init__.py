"""What a study can ask. Each analysis is a generator of queries, and `plan` lists them all."""
