from fixtures import daemon, hosts, layout, sandbox  # noqa: F401
from torch_forked import forkers, jobs  # noqa: F401
