import pytest

from rntk_verify import memory


def room(root, membership, folders):
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_text(membership)
    for name, files in folders.items():
        (folder := root / "sys/fs/cgroup" / name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / f"memory.{file}").write_text(f"{content}\n")
    return list(memory.room_in_cgroups(root))


def test_limit_of_a_parent_group_counts_and_cached_files_do_not(tmp_path):
    limited = {"max": 1000, "current": 700, "stat": "anon 400\ninactive_file 300"}
    assert room(
        tmp_path, "0::/pod/job\n", {"pod": limited, "pod/job": limited | {"max": "max"}}
    ) == [600]


def test_version_1_container_sees_its_own_group_at_the_root(tmp_path):
    files = {
        "limit_in_bytes": 1000,
        "usage_in_bytes": 700,
        "stat": "inactive_file 1\ntotal_inactive_file 100",
    }
    assert room(
        tmp_path, "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n", {"memory": files}
    ) == [400]


def test_no_cgroups_set_no_limit(tmp_path):
    assert list(memory.room_in_cgroups(tmp_path)) == []


def test_container_limit_refuses_work_that_the_host_could_hold(monkeypatch):
    monkeypatch.setattr(memory, "room_in_cgroups", lambda: [2 * 10**8])
    with pytest.raises(MemoryError, match=r"needs 0\.3 GB, but 0\.2 GB are free"):
        memory.require_memory(3e8, memory.CPU, "this")
