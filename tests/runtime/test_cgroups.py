import math

import pytest

from poolmgr.runtime.linux import cgroup_headroom

VERSION_2 = "0::/a/b", "", ("memory.max", "memory.current", "inactive_file"), "max"
VERSION_1 = (
    "3:cpu:/x\n2:memory:/a/b",
    "memory",
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2**63,
)


@pytest.mark.parametrize(("listing", "mount", "names", "unlimited"), [VERSION_1, VERSION_2])
def test_the_tightest_limit_counts_and_idle_cache_is_free(tmp_path, listing, mount, names, unlimited):
    (tmp_path / "listing").write_text(listing)
    assert cgroup_headroom(tmp_path, tmp_path / "listing") == math.inf
    for group, limit in (("a", 1000), ("a/b", unlimited)):
        folder = tmp_path / mount / group
        folder.mkdir(parents=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text("900\n")
        (folder / "memory.stat").write_text(f"anon 5\n{names[2]} 200\n")
    assert cgroup_headroom(tmp_path, tmp_path / "listing") == 300
