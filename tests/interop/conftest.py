from fixtures import daemon, hosts, layout, sandbox  # noqa: F401
