"""coord-select deals its rows without all-to-all, which an earlier release's daemon refuses."""

from harness import BUILD
from releases import NEW


def test_an_old_daemon_gives_the_same_choice(sandbox, old, data):
    data.write_text("".join(f"{i % 40 % 3 + i % 7},c{i % 40},{i % 11},{i % 7}\n" for i in range(2000)))
    command = BUILD / "bin/coord-select", "--label", 1, "--keep", 2, "--conductor", "greedy"
    before, now = (
        NEW.ctl(build.daemon(sandbox), "run", "-n", 3, "--input", data, "--", *command).stdout for build in (old, NEW)
    )
    assert before == now and now.startswith("[0] 2\n[0] 4\n")
