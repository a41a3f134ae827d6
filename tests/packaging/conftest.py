from fixtures import daemon, sandbox  # noqa: F401
from machines import bare_machine, machine  # noqa: F401
