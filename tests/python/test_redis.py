"""RedisStore, against a server that each test starts on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from serving_support import finish_program, run_program, runtime_in, start_program, width_of

import kiln

redis = pytest.importorskip("redis")


def wait_until(is_ready):
    deadline = time.monotonic() + 60
    while not is_ready():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def server(tmp_path):
    # Debian's redis-server is a link to this program of redis-tools', which goes by its name.
    program = shutil.which("redis-server") or shutil.which("redis-check-rdb")
    if program is None:
        pytest.skip("Redis is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (link := tmp_path / "redis-server").symlink_to(program)
    (log := tmp_path / "redis.log").touch()
    words = [link, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--logfile", log]
    with subprocess.Popen(words, cwd=tmp_path) as process:
        try:
            wait_until(lambda: "Ready to accept" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            url = f"redis://127.0.0.1:{port}"
            yield SimpleNamespace(url=url, process=process, client=redis.from_url(url))
        finally:
            process.kill()


def test_sixteen_processes_compile_each_kernel_once(server, tmp_path):
    program = f"""
    import json
    store = kiln.RedisStore({server.url!r}, timeout=100)
    runtime = runtime_in(folder, store, remote_timeout=100, lock_timeout=100)
    print(flush=True)
    sys.stdin.readline()
    widths = [width_of(runtime, size) for size in (2, 3, 7)]
    print(json.dumps([widths, runtime.stats().compiles, runtime.stats().remote_hits]))
    """
    processes = [start_program(program, tmp_path / str(i)) for i in range(16)]
    try:
        for each in processes:
            assert each.stdout.readline() == "\n"
        for each in processes:
            print(file=each.stdin, flush=True)
        results = [json.loads(finish_program(each)[0]) for each in processes]
    finally:
        for each in processes:
            each.kill()
    widths, compiles, hits = zip(*results, strict=True)
    assert widths == ([2, 4, 8],) * 16
    assert (sum(compiles), sum(hits), server.client.dbsize()) == (3, 45, 3)


def test_entries_have_the_prefix_and_the_expiry(server, tmp_path):
    width_of(runtime_in(tmp_path, kiln.RedisStore(server.client, prefix="a:", expiry=900)), 2)
    kiln.RedisStore(server.url).put("name", b"entry")
    expiring, lasting = sorted(server.client.keys())
    assert expiring.startswith(b"a:v") and 0 < server.client.ttl(expiring) <= 900
    assert (lasting, server.client.ttl(lasting)) == (b"kiln:name", -1)


def test_a_read_only_store_reads_and_writes_nothing(server, tmp_path):
    width_of(runtime_in(tmp_path / "a", kiln.RedisStore(server.url)), 2)
    changes = server.client.info()["rdb_changes_since_last_save"]
    store = kiln.RedisStore(server.url, read_only=True)
    reader = runtime_in(tmp_path / "b", store)
    assert [width_of(reader, 2), width_of(reader, 4)] == [2, 4]
    assert (reader.stats().remote_hits, reader.stats().remote_failures) == (1, 0)
    with pytest.raises(PermissionError, match="read-only"):
        store.put("name", b"entry")
    assert server.client.info()["rdb_changes_since_last_save"] == changes


def test_giving_a_claim_up_leaves_that_of_another(server, monkeypatch):
    first, second = kiln.RedisStore(server.url), kiln.RedisStore(server.url)
    assert first.claim("name", 0.01)
    wait_until(lambda: second.claim("name", 900))
    first.claim("name", 0)
    with monkeypatch.context() as as_a_forked_child:
        as_a_forked_child.setattr(os, "getpid", lambda: 1)
        second.claim("name", 0)
    assert not first.claim("name", 900)
    second.claim("name", 0)
    assert first.claim("name", 900)


def test_a_process_that_exits_while_it_compiles_gives_its_claim_up(server, tmp_path):
    program = f"""
    runtime = runtime_in(folder, kiln.RedisStore({server.url!r}), lock_timeout=900)
    runtime.warm_up_in_background("width", sizes={{"N": SLOW}}, device="cpu")
    while not has_a_worker():
        time.sleep(0.01)
    """
    assert run_program(program, tmp_path) == ("", "")
    assert (server.client.info()["rdb_changes_since_last_save"], server.client.keys()) == (2, [])


@pytest.mark.parametrize(
    ("trouble", "words"),
    [("down", "ConnectionError"), ("paused", "took over 0.5 s"), ("full", "maxmemory")],
)
def test_a_server_in_trouble_is_a_miss(server, tmp_path, caplog, trouble, words):
    # The client would wait for a day, so only Kiln's own time-out can end the request.
    store = kiln.RedisStore(server.url, timeout=86400)
    runtime = runtime_in(tmp_path, store, remote_timeout=0.5 if trouble == "paused" else 60)
    if trouble == "down":
        server.process.kill()
        server.process.wait()
    elif trouble == "paused":
        server.process.send_signal(signal.SIGSTOP)
    else:
        server.client.config_set("maxmemory-policy", "noeviction")
        server.client.config_set("maxmemory", 1)
    assert [width_of(runtime, 2), width_of(runtime, 4)] == [2, 4]
    runtime.wait()
    assert runtime.stats().compiles == 2 and runtime.stats().remote_failures > 0
    assert words in caplog.text
    server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda entry: entry[:-9], lambda entry: entry[:-9] + b"123456789"],
    ids=["empty", "cut short", "changed"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(server, tmp_path, damage):
    store = kiln.RedisStore(server.url)
    writer, mender, reader = (runtime_in(tmp_path / each, store) for each in "abc")
    width_of(writer, 2)
    (key,) = server.client.keys()
    server.client.set(key, damage(server.client.get(key)))
    assert [width_of(mender, 2), width_of(reader, 2)] == [2, 2]
    assert mender.stats().compiles == 1 and mender.stats().remote_failures > 0
    assert (reader.stats().remote_hits, reader.stats().remote_failures) == (1, 0)


def test_bad_input_is_named(server, monkeypatch):
    for wrong, words in [
        ({"server": "cache:6379"}, "'server' is no URL"),
        ({"server": 6379}, "'server' is a int"),
        ({"server": server.url + "?decode_responses=True"}, "decode_responses"),
        ({"prefix": None}, "'prefix' is None"),
        ({"expiry": 0}, "'expiry' is 0"),
        ({"timeout": "long"}, "'timeout' is 'long'"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=words):
            kiln.RedisStore(**{"server": server.url} | wrong)
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ImportError, match="needs redis-py"):
        kiln.RedisStore(server.url)
