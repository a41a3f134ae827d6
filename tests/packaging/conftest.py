from fixtures import daemon, sandbox  # noqa: F401
