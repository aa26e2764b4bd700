"""Model builders, file builders, the command-line harness and assertions shared by the tests."""
