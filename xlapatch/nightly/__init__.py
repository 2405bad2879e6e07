"""The nightly job: every other command in turn, on checkouts of its own, with a history of nights."""
