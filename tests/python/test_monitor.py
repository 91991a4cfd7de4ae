"""The log and events. Each test has a process, since logging and the exit belong to a whole one."""

import json

import pytest
from serving_support import run_program

WARNING = "kiln: warning: skipping a bundle in KILN_BUNDLES"
WARN = "kiln.Runtime(bundles=folder / 'missing')"


def test_a_program_without_logging_sees_warnings_and_no_more(tmp_path):
    program = f"""
    width_of(runtime_in(folder), 2)
    {WARN}.wait()
    print("logging" in sys.modules, "redis" in sys.modules)
    """
    output, errors = run_program(program, tmp_path)
    assert output == "False False\n"
    assert errors.startswith(WARNING) and errors.count("\n") == 1


@pytest.mark.parametrize("set_up", ["pass", "import logging; logging.basicConfig()"])
def test_the_setting_still_shows_info_lines(tmp_path, set_up):
    program = f"{set_up}; width_of(runtime_in(folder), 2)"
    _, errors = run_program(program, tmp_path, KILN_LOG="info")
    assert "compiled k.cu" in errors and errors.count("\n") == 1


def test_the_setting_and_the_logger_each_silence_warnings(tmp_path):
    program = f"""
    import logging
    logging.getLogger("kiln").setLevel("ERROR")
    {WARN}.wait()
    logging.getLogger("kiln").setLevel("NOTSET")
    kiln.Runtime(log="off")
    {WARN}.wait()
    """
    assert run_program(program, tmp_path) == ("", "")


def test_a_loggers_level_is_enough_for_info_lines_and_events(tmp_path):
    program = """
    runtime = runtime_in(folder)
    import json, logging
    logging.getLogger("kiln").setLevel("INFO")
    width_of(runtime, 1)
    runtime.wait()

    handler = logging.Handler()
    handler.emit = lambda record: print(json.dumps(vars(record)) + "\\n", end="")
    logging.getLogger().addHandler(handler)
    width_of(runtime, 3), width_of(runtime, 3)
    """
    output, errors = run_program(program, tmp_path)
    assert "kiln: info: compiled k.cu" in errors and "kiln: info: load of width/v" in errors
    records = [json.loads(line) for line in output.splitlines()]
    assert {(each["name"], each["levelname"]) for each in records} == {("kiln", "INFO")}
    (line,) = (each for each in records if "kiln_kind" not in each)
    assert line["msg"].startswith("compiled k.cu")
    miss, compile, load = (each for each in records if each is not line)
    assert [each["kiln_kind"] for each in (miss, compile, load)] == ["miss", "compile", "load"]
    assert (load["kiln_module"], load["kiln_layer"]) == ("width", "compiler")
    assert "N=3" in miss["kiln_shape"] and compile["kiln_seconds"] > 0


def test_a_callback_hears_of_each_event_until_it_is_removed(tmp_path):
    program = """
    import weakref
    runtime, events = runtime_in(folder), []
    callback = lambda event: events.append(event)
    runtime.set_event_callback(callback)
    width_of(runtime, 2), width_of(runtime, 2)
    try:
        width_of(runtime, BROKEN)
    except kiln.CompileError:
        runtime.set_event_callback(None)
    width_of(runtime, 4)
    runtime.wait()
    callback = weakref.ref(callback)
    print(*(each.kind for each in events), "too wide" in events[-1].message, callback())
    try:
        runtime.set_event_callback("print")
    except kiln.ArgumentError as error:
        print(error)
    """
    output, errors = run_program(program, tmp_path)
    assert output.startswith("miss compile load miss failure True None\n'callback' is 'print'")
    assert errors == ""


def test_a_callback_may_raise_and_call_kiln(tmp_path):
    program = """
    runtime, is_done = runtime_in(folder), threading.Event()

    def callback(event):
        if event.kind == "miss":
            raise ValueError("no misses, please")
        if event.kind == "compile" and runtime.stats().compiles == 1:
            print(width_of(runtime, 8), width_of(runtime_in(folder), 8))
            runtime.wait()
            runtime.set_event_callback(None)
            is_done.set()

    runtime.set_event_callback(callback)
    assert width_of(runtime, 2) == 2
    is_done.wait()
    """
    output, errors = run_program(program, tmp_path)
    assert output == "8 8\n" and "ValueError: no misses, please" in errors


def test_a_callback_may_drop_its_runtime(tmp_path):
    program = """
    kept, may_drop, is_done = [runtime_in(folder)], threading.Event(), threading.Event()
    kept[0].set_event_callback(lambda event: (may_drop.wait(), kept.clear(), is_done.set()))
    print(width_of(kept[0], 2))
    may_drop.set()
    is_done.wait()
    """
    assert run_program(program, tmp_path) == ("2\n", "")


@pytest.mark.parametrize("stall", ["threading.Event().wait()", "while True: time.sleep(0.001)"])
def test_a_callback_that_never_returns_holds_up_no_call_no_warning_and_no_exit(tmp_path, stall):
    program = f"""
    def callback(event):
        {stall}

    runtime = runtime_in(folder)
    runtime.set_event_callback(callback)
    print(width_of(runtime, 2), width_of(runtime, 4))
    kept = {WARN}
    """
    output, errors = run_program(program, tmp_path)
    assert output == "2 4\n" and errors.startswith(WARNING) and errors.count("\n") == 1


def test_warnings_behind_a_slow_handler_are_not_lost_at_the_exit(tmp_path):
    program = """
    import logging
    handler = logging.Handler()
    handler.emit = lambda record: (time.sleep(0.2), print(record.getMessage()))
    logging.getLogger("kiln").addHandler(handler)
    kept = kiln.Runtime(bundles=[folder / f"missing{i}" for i in range(50)])
    """
    output, errors = run_program(program, tmp_path)
    assert output and (output + errors).count("skipping a bundle") == 50


def test_the_exit_delivers_events_and_closes_a_callbacks_file(tmp_path):
    program = f"""
    kept = []
    last.append(lambda: kept.append({WARN}))
    runtime, file = runtime_in(folder), open(folder / "events", "w")
    runtime.set_event_callback(lambda event: (time.sleep(0.05), file.write(event.kind + " ")))
    width_of(runtime, 2)
    """
    _, errors = run_program(program, tmp_path)
    assert (tmp_path / "events").read_text() == "miss compile load "
    assert errors.startswith(WARNING)


def test_the_exit_is_clean_while_kernels_compile_and_a_store_is_stuck(tmp_path):
    program = """
    compiling, store = runtime_in(folder), DictStore()
    has_missed = threading.Event()
    compiling.set_event_callback(lambda event: has_missed.set())
    compiling.warm_up_in_background("width", sizes={"N": [SLOW, range(1, 99)]}, device="cpu")
    store.is_open.clear()
    asking = runtime_in(folder / "other", store, remote_timeout=500)
    asking.warm_up_in_background("width", device="cpu")
    print(has_missed.wait(), store.was_asked.wait())
    """
    assert run_program(program, tmp_path) == ("True True\n", "")


def test_ctrl_c_ends_a_wait_while_a_callback_runs(tmp_path):
    program = """
    runtime, is_over = runtime_in(folder), threading.Event()
    runtime.set_event_callback(lambda _: (os.kill(os.getpid(), signal.SIGINT), is_over.wait()))
    try:
        runtime.warm_up("width", sizes={"N": SLOW}, device="cpu")
    except KeyboardInterrupt:
        print("interrupted")
        is_over.set()
    """
    assert run_program(program, tmp_path) == ("interrupted\n", "")


def test_a_child_forked_among_callbacks_has_its_own_and_loses_no_warning(tmp_path):
    program = f"""
    import multiprocessing, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    runtime, parent, is_inside = runtime_in(folder), os.getpid(), threading.Event()
    lock, kept = threading.Lock(), []

    def callback(event):
        with lock:
            is_inside.set()
            time.sleep(0.05)
            if os.getpid() != parent:
                print(event.kind)

    def child():
        assert width_of(runtime, 2) == 2
        kept.append({WARN})

    runtime.set_event_callback(callback)
    runtime.warm_up_in_background("width", sizes={{"N": SLOW}}, device="cpu")
    is_inside.wait()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    print(process.exitcode)
    """
    output, errors = run_program(program, tmp_path)
    assert output.split() == ["miss", "compile", "load", "0"]
    assert errors.startswith(WARNING) and errors.count("\n") == 1
