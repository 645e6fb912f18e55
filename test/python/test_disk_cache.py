"""The disk cache, seen through torch.compile.

`llvmjit.reset()` drops the code held in memory and each compile reads the environment afresh, so
most cases stay in this process. Those that need other processes run this file as a script.
"""

import os
import resource
import stat
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import torch

import llvmjit

HOUR = 3600
MEGABYTE = 1 << 20
NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def wave(x):
    return (x * 3).sin() + 1


def decay(x):
    return (-x).exp().sum(-1)


def hits_cache(fn=wave, shape=(5, 37), dtype=torch.float32):
    """Compile `fn` afresh and check its native code; return whether all of it came from disk."""
    torch.compiler.reset()
    llvmjit.reset()
    compiled = torch.compile(fn, backend="llvmjit")
    for _ in range(3):
        x = torch.randn(shape, dtype=dtype)
        torch.testing.assert_close(compiled(x), fn(x))
    stats = llvmjit.stats()
    assert stats["graph_runs"] > 0
    assert stats["fallbacks"] == 0
    return stats["cache_hits"] > 0


def entries(folder):
    found = sorted(folder.glob("*.llvmjit-object"))
    assert found
    return found


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def plant(path, size, age):
    path.write_bytes(bytes(size))
    set_age(path, age)
    return path


def run_processes(count, scenario):
    """Run a scenario from the end of this file in `count` processes at once; return the outputs."""
    command = [sys.executable, __file__, scenario.__name__]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            for _ in range(count)
        ]
        # Hold each process until all have finished importing, so that their compiles overlap.
        for process in processes:
            assert process.stdout.readline() == "ready\n"
        for process in processes:
            process.stdin.close()
        outputs = [process.stdout.read().split() for process in processes]
    assert [process.returncode for process in processes] == [0] * count
    return outputs


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "new parent" / "100% caché"
    monkeypatch.setenv("LLVMJIT_CACHE_DIR", str(folder))
    monkeypatch.delenv("LLVMJIT_CACHE_SIZE_MB", raising=False)
    return folder


def test_concurrent_processes_fill_the_cache_for_a_later_one(cache):
    run_processes(3, compile_both)
    assert sorted(cache.iterdir()) == entries(cache)
    assert hits_cache(wave)
    assert hits_cache(decay)


def test_other_code_shapes_and_dtypes_miss(cache):
    assert not hits_cache()
    assert not hits_cache(lambda x: (x * 4).sin() + 1)
    assert not hits_cache(shape=(6, 41))
    assert not hits_cache(dtype=torch.float64)
    assert hits_cache()


@pytest.mark.parametrize("xdg", ["absolute", "", "relative"])
def test_default_folder_follows_xdg(tmp_path, monkeypatch, xdg):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LLVMJIT_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg") if xdg == "absolute" else xdg)
    assert not hits_cache()
    assert entries(tmp_path / ("xdg" if xdg == "absolute" else ".cache") / "llvmjit")


def test_files_are_private_whatever_the_umask(cache):
    previous = os.umask(0)
    try:
        hits_cache()
    finally:
        os.umask(previous)
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in entries(cache)} == {0o600}


def flip_a_bit(entry):
    contents = bytearray(entry.read_bytes())
    contents[len(contents) // 2] ^= 1
    entry.write_bytes(contents)


def replace_with_pipe(entry):
    entry.unlink()
    os.mkfifo(entry, 0o600)


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(flip_a_bit, id="bit flipped"),
        pytest.param(lambda entry: os.truncate(entry, entry.stat().st_size - 1), id="truncated"),
        pytest.param(lambda entry: os.truncate(entry, 0), id="empty"),
        pytest.param(replace_with_pipe, id="pipe"),
        pytest.param(lambda entry: entry.chmod(0o620), id="group may write"),
        pytest.param(lambda entry: entry.chmod(0o602), id="anyone may write"),
        pytest.param(lambda entry: os.chown(entry, NOBODY, -1), id="not ours", marks=needs_root),
    ],
)
def test_bad_entry_misses_and_is_replaced(cache, spoil):
    hits_cache()
    for entry in entries(cache):
        spoil(entry)
    assert not hits_cache()
    assert hits_cache()


def test_intact_entry_of_another_key_misses(cache):
    hits_cache(decay)
    others = entries(cache)
    hits_cache(wave)
    for entry in set(entries(cache)) - set(others):
        entry.write_bytes(others[0].read_bytes())
    assert not hits_cache(wave)
    assert hits_cache(wave)


@pytest.mark.parametrize(
    "expose",
    [
        pytest.param(lambda folder: folder.chmod(0o770), id="group may write"),
        pytest.param(lambda folder: folder.chmod(0o707), id="anyone may write"),
        pytest.param(lambda folder: os.chown(folder, NOBODY, -1), id="not ours", marks=needs_root),
    ],
)
def test_folder_open_to_other_users_is_neither_read_nor_written(cache, expose):
    hits_cache(wave)
    before = entries(cache)
    expose(cache)
    assert not hits_cache(wave)
    assert not hits_cache(decay)
    assert sorted(cache.iterdir()) == before


def test_existing_folder_keeps_its_mode_and_files(cache, monkeypatch):
    cache.mkdir(parents=True)
    cache.chmod(0o755)
    names = ["Thin-notes", "kernel.o", "llvmcache-1", "llvmjit-0.1.0.whl", "notes.tmp"]
    own_files = [plant(cache / name, MEGABYTE, age=1000 * HOUR) for name in names]
    monkeypatch.setenv("LLVMJIT_CACHE_SIZE_MB", "1")
    assert not hits_cache()
    assert hits_cache()

    monkeypatch.setenv("LLVMJIT_CACHE_SIZE_MB", "0")
    assert not hits_cache(decay)
    assert sorted(cache.iterdir()) == own_files
    assert stat.S_IMODE(cache.stat().st_mode) == 0o755


def test_least_recently_used_entries_go_first(cache, monkeypatch):
    hits_cache(wave)
    for entry in entries(cache):
        set_age(entry, 3 * HOUR)
    older = plant(cache / "0a.llvmjit-object", MEGABYTE, age=2 * HOUR)
    newer = plant(cache / "0b.llvmjit-object", MEGABYTE, age=HOUR)
    assert hits_cache(wave)

    monkeypatch.setenv("LLVMJIT_CACHE_SIZE_MB", "2")
    assert not hits_cache(decay)
    assert not older.exists()
    assert newer.exists()
    assert hits_cache(wave)


@pytest.mark.parametrize("limit", ["", "lots", "-1"])
def test_unreadable_limit_means_the_default(cache, monkeypatch, limit):
    monkeypatch.setenv("LLVMJIT_CACHE_SIZE_MB", limit)
    assert not hits_cache()
    assert hits_cache()


def test_only_abandoned_partial_files_are_removed(cache):
    cache.mkdir(mode=0o700, parents=True)
    abandoned = plant(cache / "aaaaaa.llvmjit-partial", 100, age=HOUR)
    being_written = plant(cache / "bbbbbb.llvmjit-partial", 100, age=0)
    hits_cache()
    assert not abandoned.exists()
    assert being_written.exists()


def test_impossible_folder_only_costs_a_recompile(cache):
    cache.parent.write_text("a file, not a folder")
    assert not hits_cache()
    assert not hits_cache()


def test_failed_writes_only_cost_a_recompile(cache):
    (output,) = run_processes(1, compile_without_room)
    assert output == ["False", "True", "False", "False"]
    assert sorted(cache.iterdir()) == entries(cache)


def test_read_only_folder_serves_what_it_has(cache):
    hits_cache(wave)
    before = entries(cache)
    cache.chmod(0o500)
    # Without this capability, root obeys file modes like any other user.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*unprivileged, sys.executable, __file__, compile_both.__name__]
    output = subprocess.check_output(command, input="", text=True)
    assert output.split() == ["ready", "True", "False"]
    assert sorted(cache.iterdir()) == before


def compile_both():
    print(hits_cache(wave), hits_cache(decay))


def compile_without_room():
    print(hits_cache(wave))
    # Writes fail part of the way through, as on a full disk. Python ignores SIGXFSZ.
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
    sys.dont_write_bytecode = True
    print(hits_cache(wave), hits_cache(decay), hits_cache(decay))


if __name__ == "__main__":
    torch.compiler.reset()
    print("ready", flush=True)
    sys.stdin.read()
    globals()[sys.argv[1]]()
