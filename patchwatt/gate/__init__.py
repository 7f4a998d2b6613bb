"""A limit on a change's cost, for CI, and the summaries that go with a patch."""
