"""The nightly job: every other command in turn, with a history of nights."""
